"""Every thread's clock during a replay, and the history of those clocks that the conflict search reads."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple, TypeVar

from racetrace_analyzer.catalog import Launch
from racetrace_analyzer.ordering.clocks import EMPTY, Clocks, Pool
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import ALL_LANES, WARP_SIZE, Scope, lanes_of

WARP_BITS, BLOCK_BITS = 6, 31
WHOLE_BLOCK = WARP_SIZE
"""A key is `(launch << BLOCK_BITS | block) << WARP_BITS | warp`, and this stands for the block in place of a warp."""
WARPGROUP_WARPS, _MAX_WARPS = 4, 32
PRIVATE = WARP_SIZE
"""A state has a clock for each lane, and then the warp's private one at this index."""

_Value = TypeVar("_Value", bound=Hashable)
# Looking up an enum's member takes as long as a call, and `scope_to` runs for every lane.
_CTA, _CLUSTER, _GPU, _SYS = Scope.CTA, Scope.CLUSTER, Scope.GPU, Scope.SYS


def block_key(key: int) -> int:
    """The key of a warp's whole block."""
    return (key >> WARP_BITS << WARP_BITS) | WHOLE_BLOCK


@dataclass(eq=False, slots=True)
class Warp:
    key: int
    cluster: int
    rank: int
    domain: int
    """Its launch's memory synchronisation domain."""
    agent: int | None
    """None if nobody needs to know its time."""
    times: Sequence[int]
    """When it made the accesses that are being checked."""
    clocks: list[int]
    private: int = EMPTY
    """What each lane knows besides, about itself alone: of every agent in here, a lane knows only its own time.
    Without it, a proxy fence or a wait for copies would give all 32 lanes different clocks."""
    tokens: set[int] = field(default_factory=set)
    """The agents that stand for its events in ledgers."""
    block: int = field(init=False)

    def __post_init__(self) -> None:
        self.block = self.key >> WARP_BITS

    @property
    def warpgroup(self) -> int:
        """The key of the first of its four warps."""
        return self.key - self.key % WARPGROUP_WARPS

    def scope_to(self, other: "Warp") -> Scope:
        """The narrowest that holds both (ISA 8.5).

        Another domain is as far away as another device (cudaLaunchMemSyncDomain, CUDA Runtime API 6.37).
        """
        if self.cluster == other.cluster:
            return _CTA if self.block == other.block else _CLUSTER
        return _GPU if self.domain == other.domain else _SYS

    def clocks_of(self, mask: int) -> list[int]:
        return self.clocks if mask == ALL_LANES else [self.clocks[lane] for lane in lanes_of(mask)]

    def viewpoints(self, mask: int) -> dict[int, int]:
        """The clocks of these lanes, each with the lanes that have it."""
        if self.clocks.count(self.clocks[0]) == WARP_SIZE:
            return {self.clocks[0]: mask}
        return lanes_by_value(self.clocks, mask)


Rule = Callable[[Warp, Row, Site], None]


@dataclass(eq=False, slots=True)
class Moment:
    """A warp at a fence. Each lane's clock is made from it only if that comes to be needed."""

    clocks: tuple[int, ...]
    private: int
    seq: int
    epoch: int

    @staticmethod
    def of(warp: Warp, row: Row) -> "Moment":
        return Moment(tuple(warp.clocks), warp.private, row.seq, row.epoch)


def lanes_by_value(values: Sequence[_Value], mask: int) -> dict[_Value, int]:
    if mask.bit_count() == 1:
        return {values[mask.bit_length() - 1]: mask}
    lanes: dict[_Value, int] = defaultdict(int)
    for lane in lanes_of(mask):
        lanes[values[lane]] |= 1 << lane
    return lanes


class Saved(NamedTuple):
    """An agent's state after one moment."""

    agent: int
    seq: int
    state: int


@dataclass
class _Block:
    common: int = EMPTY
    """What all its threads knew after the last barrier that they all passed."""
    warps: dict[int, Warp] = field(default_factory=dict)
    changed: bool = False


class Threads:
    def __init__(
        self,
        launches: Mapping[int, Launch],
        agents: dict[Hashable, int],
        times: Mapping[int, Sequence[int]],
        spare: int = 0,
        proxies: bool = True,
    ) -> None:
        """`agents` numbers those whose accesses are being checked: warps and blocks by key, queues and operations.

        With `spare` numbers to give out, every warp becomes an agent and keeps exact time, as the engines' rules need.
        """
        self.clocks = Clocks(len(agents) + spare, planes=proxies and spare > 0)
        self.states: Pool[tuple[int, ...]] = Pool((EMPTY,) * (WARP_SIZE + 1))
        self.history: list[Saved] = []
        self.agents = dict(agents)
        self._launches, self._times, self._exact = launches, times, spare > 0
        self._blocks: dict[int, _Block] = defaultdict(_Block)
        self._warps: dict[int, Warp] = {}
        self._unsaved: dict[Warp, None] = {}

    def restart(self) -> None:
        """Begins another replay. The clocks and states of the last one stay valid."""
        self.history = []
        self._blocks.clear()
        self._warps.clear()

    @property
    def several_domains(self) -> bool:
        return len({launch.domain or 0 for launch in self._launches.values()}) > 1

    def enrol(self, key: Hashable) -> int:
        agent = self.agents.setdefault(key, len(self.agents))
        assert agent < self.clocks.capacity
        return agent

    def entry(self, key: Hashable, time: int, lanes: int = ALL_LANES) -> int:
        """The clock that knows an agent up to `time`, if anybody needs to."""
        return self.clocks.entry(self.agents[key], time, lanes) if key in self.agents else EMPTY

    def warp(self, key: int) -> Warp:
        return self._warps.get(key) or self._new_warp(key)

    def _new_warp(self, key: int) -> Warp:
        block = self._blocks[key >> WARP_BITS]
        number, linear = divmod(key >> WARP_BITS, 1 << BLOCK_BITS)
        launch = self._launches[number]
        warp = Warp(
            key,
            cluster=(number << BLOCK_BITS) | launch.cluster_of(linear),
            rank=launch.rank_of(linear),
            domain=launch.domain or 0,
            agent=self.enrol(key) if self._exact else self.agents.get(key),
            times=self._times.get(key, ()),
            clocks=[block.common] * WARP_SIZE,
        )
        self._warps[key] = block.warps[key] = warp
        return warp

    def join_all(self, clocks: Iterable[int]) -> int:
        return reduce(self.clocks.join, dict.fromkeys(clocks), EMPTY)

    def own_work(self, warp: Warp, mask: int, seq: int) -> int:
        """The clock that knows what these lanes did before `seq`."""
        if self._exact and warp.agent is not None:
            return self.clocks.entry(warp.agent, seq - 1, mask)
        done = bisect_right(warp.times, seq - 1)
        return self.entry(warp.key, warp.times[done - 1], mask) if done else EMPTY

    def earlier_epochs(self, warp: Warp, epoch: int) -> int:
        """Inside a block, epochs are compared directly. Only other blocks and other proxies need them in a clock."""
        return self.entry(block_key(warp.key), epoch - 1) if epoch else EMPTY

    def publish(self, warp: Warp, mask: int, seq: int, epoch: int = 0) -> int:
        """All that precedes these lanes at `seq`. Without the epoch, it serves only threads of the same block."""
        known = self.clocks.join(self.known(warp, mask), self.earlier_epochs(warp, epoch))
        return self.clocks.join(known, self.own_work(warp, mask, seq))

    def known(self, warp: Warp, mask: int = ALL_LANES) -> int:
        """All that any of these lanes has learnt."""
        shared = self.join_all(warp.clocks_of(mask))
        if warp.private == EMPTY:
            return shared
        return self.clocks.join(self.clocks.restrict(warp.private, mask), shared)

    def follows(self, warp: Warp, row: Row, earlier: Row) -> bool:
        """Whether each lane of `row` follows the event `earlier`. It needs exact times, and does not ask the epochs."""
        agent = self.agents[earlier.key]
        in_program_order = earlier.mask if earlier.key == row.key else 0
        return all(
            self.clocks.knows(known, agent, earlier.seq, earlier.mask)
            for known, lanes in warp.viewpoints(row.mask).items()
            if lanes & ~in_program_order
        )

    def known_at(self, moment: Moment, warp: Warp, mask: int) -> int:
        """What `publish` would have given then."""
        join = self.clocks.join
        known = self.clocks.restrict(moment.private, mask)
        for clock in lanes_by_value(moment.clocks, mask):
            known = join(known, clock)
        known = join(known, self.earlier_epochs(warp, moment.epoch))
        return join(known, self.own_work(warp, mask, moment.seq))

    def pass_on(self, source: Warp, target: Warp, row: Row, change: Callable[[int], int] = lambda clock: clock) -> None:
        """Each of the row's lanes in `target` learns all that precedes the same lane in `source`."""
        join, epochs = self.clocks.join, self.earlier_epochs(source, row.epoch)
        for clock, lanes in source.viewpoints(row.mask).items():
            self.learn(target, lanes, change(join(clock, epochs)))
        own = join(self.clocks.restrict(source.private, row.mask), self.own_work(source, row.mask, row.seq))
        self.learn_privately(target, change(own))

    def learn(self, warp: Warp, mask: int, clock: int) -> None:
        if clock == EMPTY:
            return
        clocks = warp.clocks
        if mask == ALL_LANES and clocks.count(clocks[0]) == WARP_SIZE:
            clocks[:] = [self.clocks.join(clocks[0], clock)] * WARP_SIZE
        else:
            joined: dict[int, int] = {}
            for lane in lanes_of(mask):
                old = clocks[lane]
                if old not in joined:
                    joined[old] = self.clocks.join(old, clock)
                clocks[lane] = joined[old]
        self._touch(warp)

    def learn_privately(self, warp: Warp, clock: int) -> None:
        """Each lane learns what `clock` says about that same lane."""
        if clock != EMPTY:
            warp.private = self.clocks.join(warp.private, clock)
            self._touch(warp)

    def _touch(self, warp: Warp) -> None:
        self._blocks[warp.block].changed = True
        self._unsaved[warp] = None

    def save(self, seq: int) -> None:
        """Notes the clocks that the event at `seq` changed, where a later access will need them."""
        for warp in self._unsaved:
            if warp.agent is not None and len(warp.times) and warp.times[-1] > seq:
                state = self.states.number((*warp.clocks, warp.private))
                self.history.append(Saved(warp.agent, seq, state))
        self._unsaved.clear()

    def clocks_in(self, state: int) -> tuple[int, ...]:
        """A clock for each lane, one for what the warp does as a whole, and the private one."""
        clocks = self.states.items[state]
        whole_warp = self.join_all(clocks) if self._exact else EMPTY
        return *clocks[:WARP_SIZE], whole_warp, clocks[PRIVATE]

    def join_states(self, first: int, second: int) -> int:
        return self.states.number(tuple(map(self.clocks.join, self.states.items[first], self.states.items[second])))

    def start(self, operation: Hashable, seq: int, clock: int) -> None:
        """Gives an operation a clock of its own, in place of its issuer's."""
        if operation in self.agents:
            state = self.states.number((*[clock] * WARP_SIZE, EMPTY))
            self.history.append(Saved(self.agents[operation], seq - 1, state))

    def end_epoch(self, number: int) -> None:
        """Every thread of this block passed one barrier, so each knows what any of them knew."""
        block = self._blocks[number]
        if not block.changed:
            return
        block.changed = False
        block.common = self.join_all(clock for warp in block.warps.values() for clock in (warp.private, *warp.clocks))
        first = number << WARP_BITS
        for key in range(first, first + _MAX_WARPS):
            if key in block.warps or key in self.agents:
                warp = self.warp(key)
                warp.clocks, warp.private = [block.common] * WARP_SIZE, EMPTY
                self._unsaved[warp] = None
