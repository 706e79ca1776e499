"""Fences, release and acquire (ISA 8.8, 8.9.2 and 8.9.4).

Knowledge is kept at four reaches, one for each scope: the thread's block, its cluster, its domain and the system.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.fence_order import FenceOrder
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Moment, Threads, Warp, lanes_by_value
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import WARP_SIZE, Op, Scope, Semantics, lanes_of

SECTOR_BITS = 5
# Looking up an enum's member takes as long as a call, and this code runs for every lane.
_NONE, _SYS = Scope.NONE, Scope.SYS

Reach = tuple[int, ...]
"""One clock for each scope, from the block's up."""
NOTHING: Reach = (EMPTY,) * _SYS
_Location = tuple[int, int, int]
"""A memory (a launch's global memory, or one cluster's shared memory), an address in it and a size."""


def up_to(scope: Scope, clock: int) -> Reach:
    return (clock,) * scope + NOTHING[scope:]


def within(scope: Scope, reach: Reach) -> Reach:
    return reach[:scope] + NOTHING[scope:]


@dataclass
class _Lanes:
    fenced: list[tuple[Moment | None, ...]] = field(default_factory=lambda: [(None,) * _SYS] * WARP_SIZE)
    """Each lane's latest releasing fence of each reach."""
    announced: int = EMPTY
    """What each lane's strong writes release besides, about that lane alone."""
    observed: list[Reach] = field(default_factory=lambda: [NOTHING] * WARP_SIZE)
    """What each lane's strong reads saw released: an acquiring fence makes it known."""


@dataclass(slots=True)
class Releases:
    """What has been released on one location, by whom it may be acquired."""

    clocks: dict[tuple[int, int], int] = field(default_factory=dict)

    def seen_by(self, warp: Warp) -> Reach:
        get = self.clocks.get
        return (
            get((0, warp.block), EMPTY),
            get((1, warp.cluster), EMPTY),
            get((2, warp.domain), EMPTY),
            get((3, 0), EMPTY),
        )


@dataclass(slots=True)
class _Sequence(Releases):
    """The last write to a location, with its release and those that its updates carried on."""

    size: int = 0
    scope: Scope = Scope.NONE
    writer: Warp | None = None
    preceding: int = EMPTY
    """What these writes left for the order of fence.sc."""

    def is_strong_with(self, size: int, scope: Scope, warp: Warp) -> bool:
        assert self.writer
        needed = warp.scope_to(self.writer)
        return size == self.size and scope >= needed and self.scope >= needed


class Atomics:
    def __init__(self, threads: Threads, assume: Assume, sites: Collection[Site]) -> None:
        self._narrow = any(Scope.NONE < assume.scope(site) < Scope.GPU for site in sites)
        """Otherwise the block and the cluster can know nothing that the domain does not."""
        self._several_domains = threads.several_domains
        self._acquiring_reads = any(_reads(site) and assume.acquires(site) for site in sites)
        self._threads, self._assume, self._join = threads, assume, threads.clocks.join
        self._reads_acquire = Assume.READS_ACQUIRE in assume
        self.fence_order = FenceOrder(threads, assume) if assume.orders_fences else None
        self._lanes: dict[Warp, _Lanes] = {}
        self._sectors: dict[tuple[int, int], dict[int, _Sequence]] = {}
        self._released: dict[tuple[Warp, int, _Location], Reach] = {}
        self._observed: dict[tuple[Warp, int, _Location], Reach] = {}
        self._traits: dict[int, tuple[Scope, bool, bool]] = {}

    def fence(self, warp: Warp, row: Row, site: Site) -> None:
        state, scope = self._state(warp), self._assume.scope(site)
        if site.semantics.acquires:
            for seen, lanes in lanes_by_value(state.observed, row.mask).items():
                self._acquire(warp, lanes, seen, scope)
        if self.fence_order and site.semantics == Semantics.SC:
            self.fence_order.fence(warp, row, scope)
        if site.semantics.releases:
            moments = (Moment.of(warp, row),) * scope
            for lane in lanes_of(row.mask):
                state.fenced[lane] = moments + state.fenced[lane][scope:]

    def announce(self, warp: Warp, clock: int) -> None:
        """For a fence that releases only something about its own lanes, and leaves its scope to whoever acquires."""
        state = self._state(warp)
        state.announced = self._join(state.announced, clock)

    def access(self, warp: Warp, row: Row, site: Site) -> None:
        """A vector access is one access for each element (ISA 8.2.4)."""
        if site.id not in self._traits:
            acquires = _reads(site) and self._assume.acquires(site)
            self._traits[site.id] = (self._assume.scope(site), acquires, self._assume.releases(site))
        (scope, acquires, releases), size, lane = self._traits[site.id], site.element_bytes, row.mask.bit_length() - 1
        for address in range(row.target, row.target + site.bytes, size):
            sector = self._sectors.setdefault((row.operand, address >> SECTOR_BITS), {})
            sequence, key = sector.get(address), (warp, lane, (row.operand, address, size))
            if sequence and not sequence.is_strong_with(size, scope, warp):
                sequence = None
            # An acquire pattern ends with a fence, or with an acquiring read of the same location.
            if site.observes:
                seen = sequence.seen_by(warp) if sequence else NOTHING
                if self._acquiring_reads and (seen := self.merge(self._observed.get(key, NOTHING), seen)) != NOTHING:
                    self._observed[key] = seen
                if seen != NOTHING:
                    self.observe(warp, row.mask, seen, scope if acquires else _NONE)
                if sequence and sequence.preceding and self.fence_order:
                    self.fence_order.read(warp, row, sequence.preceding)
            elif acquires:  # Nothing uses the value that it read, but it still ends the pattern of earlier reads.
                self._acquire(warp, row.mask, self._observed.get(key, NOTHING), scope)
            if not site.writes:
                continue
            if not (sequence and scope):  # Otherwise nothing else overlaps it, and it is replaced below.
                for other in [a for a, s in sector.items() if a < address + size and address < a + s.size]:
                    del sector[other]
            if scope:
                sequence = sector[address] = sequence if sequence and site.updates else _Sequence(size=size)
                sequence.scope, sequence.writer = scope, warp
                if self.fence_order:
                    sequence.preceding = self._join(sequence.preceding, self.fence_order.write(warp, row))
                # A release pattern starts with a fence, or with a releasing write to the same location.
                if releases:
                    now = up_to(scope, self._threads.publish(warp, row.mask, row.seq + 1, row.epoch))
                    self._released[key] = self.merge(self._released.get(key, NOTHING), now)
                fenced = self.fenced(warp, row.mask)
                self.add(sequence, warp, self.merge(self._released[key], fenced) if key in self._released else fenced)

    def observe(self, warp: Warp, mask: int, seen: Reach, acquired: Scope) -> None:
        """These lanes read a location. They acquire up to `acquired` now, and a later fence may acquire the rest."""
        self._acquire(warp, mask, seen, _SYS if self._reads_acquire else acquired)
        if seen != NOTHING and any(seen[acquired:]):
            observed, merged = self._state(warp).observed, {}
            for lane in lanes_of(mask):
                if (old := observed[lane]) not in merged:
                    merged[old] = self.merge(old, seen)
                observed[lane] = merged[old]

    def observed(self, warp: Warp, mask: int) -> Iterator[tuple[int, int]]:
        """Lanes of `mask`, each group with all that its strong reads saw released."""
        for seen, lanes in lanes_by_value(self._state(warp).observed, mask).items():
            yield lanes, self._threads.join_all(seen)

    def fenced(self, warp: Warp, mask: int) -> Reach:
        """What these lanes' earlier fences release through a strong write."""
        if (state := self._lanes.get(warp)) is None:
            return NOTHING
        released = up_to(_SYS, self._threads.clocks.restrict(state.announced, mask)) if state.announced else NOTHING
        for moments, lanes in lanes_by_value(state.fenced, mask).items():
            clocks, clock, last = [], EMPTY, None
            for moment in moments:
                if moment is not last:
                    clock, last = self._threads.known_at(moment, warp, lanes) if moment else EMPTY, moment
                clocks.append(clock)
            released = self.merge(released, tuple(clocks))
        return released

    def add(self, releases: Releases, warp: Warp, released: Reach) -> None:
        clocks = releases.clocks
        if self._narrow:
            for audience, clock in (((0, warp.block), released[0]), ((1, warp.cluster), released[1])):
                if clock:
                    clocks[audience] = self._join(clocks.get(audience, EMPTY), clock)
        if released[2]:
            clocks[2, warp.domain] = self._join(clocks.get((2, warp.domain), EMPTY), released[2])
        if released[3] and self._several_domains:
            clocks[3, 0] = self._join(clocks.get((3, 0), EMPTY), released[3])

    def merge(self, first: Reach, second: Reach) -> Reach:
        if first in (NOTHING, second):
            return second
        return first if second == NOTHING else tuple(map(self._join, first, second))

    def _acquire(self, warp: Warp, mask: int, seen: Reach, scope: Scope) -> None:
        if scope and seen != NOTHING:
            self._threads.learn(warp, mask, self._threads.join_all(seen[:scope]))

    def _state(self, warp: Warp) -> _Lanes:
        return self._lanes.get(warp) or self._lanes.setdefault(warp, _Lanes())


def _reads(site: Site) -> bool:
    """Whether it can be part of an acquire pattern. A reduction never is (ISA 8.8)."""
    return site.observes or site.op == Op.ATOMIC
