"""Named barriers, __syncwarp, and what a warp or a warpgroup does together."""

from collections import defaultdict
from dataclasses import dataclass, field

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.groups import copy_queues
from racetrace_analyzer.ordering.threads import WARPGROUP_WARPS, Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import SyncKind, lanes_of


@dataclass
class _Round:
    published: int = EMPTY
    arrived_lanes: int = 0
    waiting: list[tuple[Warp, int]] = field(default_factory=list)
    """Each warp that waits, with its lanes that do."""


class Barriers:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._named: dict[tuple[int, int], _Round] = defaultdict(_Round)
        self._warps: dict[tuple[Warp, int], _Round] = defaultdict(_Round)
        self._warpgroups: dict[int, _Round] = defaultdict(_Round)

    def named(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 8.9.4 and 9.7.13.1: bar.sync and bar.red publish and acquire, and bar.arrive only publishes."""
        barrier, ends_round = (warp.block, row.target), row.number
        self._arrive(self._named[barrier], warp, row)
        if ends_round:
            self._complete(self._named.pop(barrier))

    def whole_block(self, warp: Warp, row: Row, site: Site) -> None:
        """The same, where every thread waits. Rows carry their epoch, so only what came from outside is passed on."""
        self._threads.end_epoch(warp.block)

    def warp_sync(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.13.2: bar.warp.sync orders memory among its members, which may come from different instructions."""
        members = row.target
        current = self._warps[warp, members]
        self._arrive(current, warp, row)
        if current.arrived_lanes == members:
            self._complete(self._warps.pop((warp, members)))

    def warpgroup(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.15.5: the four warps issue a wgmma together. That is an edge of execution order only."""
        current = self._warpgroups[warp.warpgroup]
        self._arrive(current, warp, row)
        if len(current.waiting) == WARPGROUP_WARPS:
            self._complete(self._warpgroups.pop(warp.warpgroup))

    def shuffle(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.9.6 gives a shuffle no effect on memory, so this runs only under Assume.SHUFFLES_FORWARD.

        A lane learns what its source lane knows of other warps, and nothing of their own warp's work.
        """
        receivers: dict[int, int] = defaultdict(int)
        for lane, source in zip(lanes_of(row.mask), row.sources, strict=True):
            if warp.clocks[source] != warp.clocks[lane]:
                receivers[warp.clocks[source]] |= 1 << lane
        for clock, lanes in receivers.items():
            for agent in self._own_agents(warp):
                clock = self._threads.clocks.without(clock, agent)
            self._threads.learn(warp, lanes, clock)

    def _own_agents(self, warp: Warp) -> set[int]:
        """Those whose times stand for its lanes' accesses, copies and fences."""
        agents = self._threads.agents
        return warp.tokens | {agents[key] for key in (warp.key, *copy_queues(warp.key)) if key in agents}

    def _arrive(self, current: _Round, warp: Warp, row: Row) -> None:
        earlier_work = self._threads.publish(warp, row.mask, row.seq)
        current.published = self._threads.clocks.join(current.published, earlier_work)
        current.arrived_lanes |= row.mask
        if row.kind != SyncKind.BARRIER_ARRIVE:
            current.waiting.append((warp, row.mask))

    def _complete(self, finished: _Round) -> None:
        for warp, mask in finished.waiting:
            self._threads.learn(warp, mask, finished.published)
