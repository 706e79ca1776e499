"""Named barriers, __syncwarp and shuffles (ISA 9.7.13.1, 9.7.13.2 and 8.9.4)."""

from dataclasses import dataclass, field
from functools import reduce

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import SyncKind, lanes_of


@dataclass
class _Round:
    published: int = EMPTY
    waiting: list[tuple[Warp, int]] = field(default_factory=list)
    lanes: int = 0


class Barriers:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._named: dict[tuple[int, int], _Round] = {}
        self._warpgroups: dict[int, _Round] = {}
        self._warps: dict[tuple[Warp, int], _Round] = {}

    def named(self, warp: Warp, row: Row, site: Site) -> None:
        """bar.sync and bar.red publish and acquire; bar.arrive only publishes."""
        current = self._named.setdefault((warp.block, row.target), _Round())
        self._arrive(current, warp, row.mask, row.seq, waits=row.kind != SyncKind.BARRIER_ARRIVE)
        if row.number:
            self._complete(self._named.pop((warp.block, row.target)))

    def warp_sync(self, warp: Warp, row: Row, site: Site) -> None:
        """bar.warp.sync orders memory among its members, which may come from different instructions."""
        current = self._warps.setdefault((warp, row.target), _Round())
        self._arrive(current, warp, row.mask, row.seq, waits=True)
        if current.lanes == row.target:
            self._complete(self._warps.pop((warp, row.target)))

    def warpgroup(self, warp: Warp, row: Row, site: Site) -> None:
        """The four warps issue a wgmma together. That is an edge of execution order only."""
        current = self._warpgroups.setdefault(warp.key >> 2, _Round())
        self._arrive(current, warp, row.mask, row.seq, waits=True)
        if len(current.waiting) == 4:
            self._complete(self._warpgroups.pop(warp.key >> 2))

    def shuffle(self, warp: Warp, row: Row, site: Site) -> None:
        """By the ISA a shuffle orders nothing, so this runs only under Assume.SHUFFLES_FORWARD."""
        self._threads.spell_out(warp)
        receivers: dict[int, int] = {}
        for lane, source in zip(lanes_of(row.mask), row.sources, strict=True):
            if warp.clocks[source] != warp.clocks[lane]:
                receivers[warp.clocks[source]] = receivers.get(warp.clocks[source], 0) | 1 << lane
        for clock, lanes in receivers.items():
            own = warp.tokens if warp.agent is None else {warp.agent, *warp.tokens}
            self._threads.learn(warp, lanes, reduce(self._threads.clocks.without, own, clock))

    def _arrive(self, current: _Round, warp: Warp, mask: int, seq: int, waits: bool) -> None:
        current.published = self._threads.clocks.join(current.published, self._threads.publish(warp, mask, seq))
        current.lanes |= mask
        if waits:
            current.waiting.append((warp, mask))

    def _complete(self, finished: _Round) -> None:
        for warp, mask in finished.waiting:
            self._threads.learn(warp, mask, finished.published)
