"""Every thread's clock during a replay, and the history of those clocks that the conflict search reads."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce

from racetrace_analyzer.ordering.clocks import EMPTY, Clocks, Pool
from racetrace_trace.vocabulary import ALL_LANES, WARP_SIZE

WARP_BITS = 6
WHOLE_BLOCK = WARP_SIZE
"""A key is `(launch << 31 | block) << WARP_BITS | warp`, and this stands for the block itself in place of a warp."""


@lru_cache(4096)
def lanes_of(mask: int) -> tuple[int, ...]:
    return tuple(lane for lane in range(WARP_SIZE) if mask >> lane & 1)


@dataclass(eq=False)
class Warp:
    block: int
    agent: int | None
    """None if it made no access that is being checked: then nobody needs to know its time."""
    times: Sequence[int]
    """When it made those accesses."""
    clocks: list[int]


@dataclass
class _Block:
    common: int = EMPTY
    """What all its threads knew after the last barrier that they all passed."""
    warps: dict[int, Warp] = field(default_factory=dict)
    changed: bool = False


class Threads:
    def __init__(self, agents: dict[int, int], times: dict[int, Sequence[int]]) -> None:
        """`agents` numbers the keys of the warps and blocks whose accesses are being checked."""
        self.clocks = Clocks(len(agents))
        self.states: Pool[tuple[int, ...]] = Pool((EMPTY,) * WARP_SIZE)
        self.history: list[tuple[int, int, int]] = []
        """(agent, seq, state): the warp's 32 clocks from that moment on."""
        self._agents, self._times = agents, times
        self._blocks: dict[int, _Block] = {}
        self._unsaved: dict[Warp, None] = {}

    def warp(self, key: int) -> Warp:
        number, index = divmod(key, 1 << WARP_BITS)
        block = self._blocks.get(number) or self._blocks.setdefault(number, _Block())
        if index not in block.warps:
            block.warps[index] = Warp(
                number, self._agents.get(key), self._times.get(key, ()), [block.common] * WARP_SIZE
            )
        return block.warps[index]

    def join_all(self, clocks: Iterable[int]) -> int:
        return reduce(self.clocks.join, dict.fromkeys(clocks), EMPTY)

    def own_work(self, warp: Warp, mask: int, seq: int) -> int:
        """The clock that knows what these lanes did before `seq`."""
        done = bisect_right(warp.times, seq - 1)
        return self.clocks.entry(warp.agent, warp.times[done - 1], mask) if done and warp.agent is not None else EMPTY

    def earlier_epochs(self, warp: Warp, epoch: int) -> int:
        """Inside a block, epochs are compared directly. Only other blocks need them in a clock."""
        agent = self._agents.get(warp.block << WARP_BITS | WHOLE_BLOCK)
        return self.clocks.entry(agent, epoch - 1, ALL_LANES) if epoch and agent is not None else EMPTY

    def publish(self, warp: Warp, mask: int, seq: int) -> int:
        """All that precedes these lanes at `seq`, for threads of the same block."""
        known = warp.clocks if mask == ALL_LANES else [warp.clocks[lane] for lane in lanes_of(mask)]
        return self.clocks.join(self.join_all(known), self.own_work(warp, mask, seq))

    def learn(self, warp: Warp, mask: int, clock: int) -> None:
        if clock == EMPTY:
            return
        clocks, joined = warp.clocks, {}
        for lane in lanes_of(mask):
            if (old := clocks[lane]) not in joined:
                joined[old] = self.clocks.join(old, clock)
            clocks[lane] = joined[old]
        self._blocks[warp.block].changed = True
        self._unsaved[warp] = None

    def save(self, seq: int) -> None:
        """Notes the clocks that the event at `seq` changed, where a later access will need them."""
        for warp in self._unsaved:
            if warp.agent is not None and warp.times[-1] > seq:
                self.history.append((warp.agent, seq, self.states.number(tuple(warp.clocks))))
        self._unsaved.clear()

    def end_epoch(self, key: int) -> None:
        """Every thread of the block passed one barrier, so each knows what any of them knew."""
        block = self._blocks.get(key >> WARP_BITS)
        if block and block.changed:
            block.common = self.join_all(clock for warp in block.warps.values() for clock in warp.clocks)
            for index in range(WARP_SIZE):
                other = key >> WARP_BITS << WARP_BITS | index
                if index in block.warps or other in self._agents:
                    warp = self.warp(other)
                    warp.clocks = [block.common] * WARP_SIZE
                    self._unsaved[warp] = None
            block.changed = False
