"""Named barriers, __syncwarp and shuffles (ISA 9.7.13.1, 9.7.13.2 and 8.9.4)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.threads import Threads, Warp, lanes_of


@dataclass
class _Round:
    published: int = EMPTY
    waiting: list[tuple[Warp, int]] = field(default_factory=list)
    lanes: int = 0


class Barriers:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._named: dict[tuple[int, int], _Round] = {}
        self._warps: dict[tuple[Warp, int], _Round] = {}

    def named(self, warp: Warp, mask: int, seq: int, barrier: int, waits: bool, last: bool) -> None:
        """bar.sync and bar.red publish and acquire; bar.arrive only publishes."""
        current = self._named.setdefault((warp.block, barrier), _Round())
        self._arrive(current, warp, mask, seq, waits)
        if last:
            self._complete(self._named.pop((warp.block, barrier)))

    def warp_sync(self, warp: Warp, mask: int, seq: int, members: int) -> None:
        """bar.warp.sync orders memory among its members, which may come from different instructions."""
        current = self._warps.setdefault((warp, members), _Round())
        self._arrive(current, warp, mask, seq, waits=True)
        if current.lanes == members:
            self._complete(self._warps.pop((warp, members)))

    def shuffle(self, warp: Warp, mask: int, sources: Sequence[int]) -> None:
        """By the ISA a shuffle orders nothing, so this runs only under Assume.SHUFFLES_FORWARD."""
        receivers: dict[int, int] = {}
        for lane, source in zip(lanes_of(mask), sources, strict=True):
            if warp.clocks[source] != warp.clocks[lane]:
                receivers[warp.clocks[source]] = receivers.get(warp.clocks[source], 0) | 1 << lane
        for clock, lanes in receivers.items():
            self._threads.learn(
                warp, lanes, clock if warp.agent is None else self._threads.clocks.without(clock, warp.agent)
            )

    def _arrive(self, current: _Round, warp: Warp, mask: int, seq: int, waits: bool) -> None:
        current.published = self._threads.clocks.join(current.published, self._threads.publish(warp, mask, seq))
        current.lanes |= mask
        if waits:
            current.waiting.append((warp, mask))

    def _complete(self, finished: _Round) -> None:
        for warp, mask in finished.waiting:
            self._threads.learn(warp, mask, finished.published)
