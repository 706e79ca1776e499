"""Fences, release and acquire (ISA 8.8, 8.9.2 and 8.9.4).

Knowledge is kept at three reaches: for the thread's own block, its cluster, and the whole device.
The run-time order of fence.sc pairs gives no edge, since it would let a lucky schedule hide a race.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Threads, Warp, lanes_by_value
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import WARP_SIZE, Scope, lanes_of

SECTOR_BITS = 5
# Looking up an enum's member takes as long as a call, and this code runs for every lane.
_NONE, _CTA, _CLUSTER, _GPU, _SYS = Scope.NONE, Scope.CTA, Scope.CLUSTER, Scope.GPU, Scope.SYS

Reach = tuple[int, ...]
"""One clock for each of block, cluster and device."""
NOTHING: Reach = (EMPTY,) * 3
_Location = tuple[int, int, int]
"""A memory (a launch's global memory, or one cluster's shared memory), an address in it and a size."""


def _reaches(scope: Scope) -> int:
    return scope if scope < _GPU else _GPU


def up_to(scope: Scope, clock: int) -> Reach:
    return ((clock,) * _reaches(scope) + NOTHING)[:3]


@dataclass(eq=False, slots=True)
class _Moment:
    """A warp at a releasing fence. Each lane's release is made from it only if that lane goes on to write."""

    clocks: tuple[int, ...]
    private: int
    seq: int
    epoch: int


@dataclass
class _Lanes:
    fenced: list[tuple[_Moment | None, ...]] = field(default_factory=lambda: [(None,) * 3] * WARP_SIZE)
    """Each lane's latest releasing fence of each reach."""
    observed: list[Reach] = field(default_factory=lambda: [NOTHING] * WARP_SIZE)
    """What each lane's strong reads saw released: an acquiring fence makes it known."""


@dataclass(slots=True)
class Releases:
    """What has been released on one location, by whom it may be acquired."""

    clocks: dict[tuple[int, int], int] = field(default_factory=dict)

    def seen_by(self, warp: Warp) -> Reach:
        get = self.clocks.get
        return get((0, warp.block), EMPTY), get((1, warp.cluster), EMPTY), get((2, 0), EMPTY)


@dataclass(slots=True)
class _Sequence(Releases):
    """The last write to a location, with its release and those that its updates carried on."""

    size: int = 0
    scope: Scope = Scope.NONE
    writer: Warp | None = None

    def is_strong_with(self, size: int, scope: Scope, warp: Warp) -> bool:
        assert self.writer
        needed = _CTA if warp.block == self.writer.block else _CLUSTER if warp.cluster == self.writer.cluster else _GPU
        return size == self.size and scope >= needed and self.scope >= needed


class Atomics:
    def __init__(self, threads: Threads, assume: Assume, sites: Collection[Site]) -> None:
        self._narrow = any(Scope.NONE < assume.scope(site) < Scope.GPU for site in sites)
        """Otherwise the block and the cluster can know nothing that the device does not."""
        self._acquiring_reads = any(site.observes and assume.acquires(site) for site in sites)
        self._threads, self._assume, self._join = threads, assume, threads.clocks.join
        self._reads_acquire = Assume.READS_ACQUIRE in assume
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
        if site.semantics.releases:
            moments = (_Moment(tuple(warp.clocks), warp.private, row.seq, row.epoch),) * _reaches(scope)
            for lane in lanes_of(row.mask):
                state.fenced[lane] = moments + state.fenced[lane][len(moments) :]

    def access(self, warp: Warp, row: Row, site: Site) -> None:
        """A vector access is one access for each element (ISA 8.2.4)."""
        if site.id not in self._traits:
            self._traits[site.id] = (self._assume.scope(site), self._assume.acquires(site), self._assume.releases(site))
        (scope, acquires, releases), size, lane = self._traits[site.id], site.element_bytes, row.mask.bit_length() - 1
        for address in range(row.target, row.target + site.bytes, size):
            sector = self._sectors.setdefault((row.operand, address >> SECTOR_BITS), {})
            sequence, key = sector.get(address), (warp, lane, (row.operand, address, size))
            if sequence and not sequence.is_strong_with(size, scope, warp):
                sequence = None
            if site.observes:
                # An acquire pattern ends with a fence, or with an acquiring read of the same location.
                seen = sequence.seen_by(warp) if sequence else NOTHING
                if self._acquiring_reads and (seen := self.merge(self._observed.get(key, NOTHING), seen)) != NOTHING:
                    self._observed[key] = seen
                if seen != NOTHING:
                    self.observe(warp, row.mask, seen, scope if acquires else _NONE)
            if not site.writes:
                continue
            if not (sequence and scope):  # Otherwise nothing else overlaps it, and it is replaced below.
                for other in [a for a, s in sector.items() if a < address + size and address < a + s.size]:
                    del sector[other]
            if scope:
                sequence = sector[address] = sequence if sequence and site.updates else _Sequence(size=size)
                sequence.scope, sequence.writer = scope, warp
                # A release pattern starts with a fence, or with a releasing write to the same location.
                if releases:
                    now = up_to(scope, self._threads.publish(warp, row.mask, row.seq + 1, row.epoch))
                    self._released[key] = self.merge(self._released.get(key, NOTHING), now)
                fenced = self.fenced(warp, row.mask)
                self.add(sequence, warp, self.merge(self._released[key], fenced) if key in self._released else fenced)

    def observe(self, warp: Warp, mask: int, seen: Reach, acquired: Scope) -> None:
        """These lanes read a location. They acquire up to `acquired` now, and a later fence may acquire the rest."""
        self._acquire(warp, mask, seen, _SYS if self._reads_acquire else acquired)
        if seen != NOTHING and any(seen[_reaches(acquired) :]):
            observed, merged = self._state(warp).observed, {}
            for lane in lanes_of(mask):
                if (old := observed[lane]) not in merged:
                    merged[old] = self.merge(old, seen)
                observed[lane] = merged[old]

    def fenced(self, warp: Warp, mask: int) -> Reach:
        """What these lanes' earlier fences release through a strong write."""
        state, released = self._lanes.get(warp), NOTHING
        for moments, lanes in lanes_by_value(state.fenced, mask).items() if state else ():
            clocks, clock, last = [], EMPTY, None
            for moment in moments:
                if moment is not last:
                    clock, last = self._released_at(moment, warp, lanes) if moment else EMPTY, moment
                clocks.append(clock)
            released = self.merge(released, tuple(clocks))
        return released

    def _released_at(self, moment: _Moment, warp: Warp, lanes: int) -> int:
        threads = self._threads
        known = threads.clocks.restrict(moment.private, lanes)
        for clock in lanes_by_value(moment.clocks, lanes):
            known = self._join(known, clock)
        earlier = self._join(known, threads.earlier_epochs(warp, moment.epoch))
        return self._join(earlier, threads.own_work(warp, lanes, moment.seq))

    def add(self, releases: Releases, warp: Warp, released: Reach) -> None:
        clocks = releases.clocks
        if self._narrow:
            for audience, clock in (((0, warp.block), released[0]), ((1, warp.cluster), released[1])):
                if clock:
                    clocks[audience] = self._join(clocks.get(audience, EMPTY), clock)
        if released[2]:
            clocks[2, 0] = self._join(clocks.get((2, 0), EMPTY), released[2])

    def merge(self, first: Reach, second: Reach) -> Reach:
        if first in (NOTHING, second):
            return second
        return first if second == NOTHING else tuple(map(self._join, first, second))

    def _acquire(self, warp: Warp, mask: int, seen: Reach, scope: Scope) -> None:
        if scope and seen != NOTHING:
            self._threads.learn(warp, mask, self._threads.join_all(seen[: _reaches(scope)]))

    def _state(self, warp: Warp) -> _Lanes:
        return self._lanes.get(warp) or self._lanes.setdefault(warp, _Lanes())
