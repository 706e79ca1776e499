"""Fences, and the release and acquire patterns (ISA 8.8).

ISA 8.9.4: a release pattern synchronizes with an acquire pattern if a read in the second observes a write in the first,
and the first operation of the one is morally strong with the last of the other.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.fence_order import FenceOrder
from racetrace_analyzer.ordering.releases import (
    CLUSTER,
    CTA,
    GPU,
    NOTHING,
    SYS,
    Audience,
    LastWrites,
    Location,
    Reach,
    Releases,
    ReleaseSequence,
    up_to,
)
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Moment, Threads, Warp, lanes_by_value
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import WARP_SIZE, Op, Scope, Semantics, lanes_of

_ThreadAt = tuple[Warp, int, Location]
"""A warp, the mask of one of its lanes, and a location that the lane uses."""


class _Strength(NamedTuple):
    """An access's scope, and the scopes at which it acquires and releases, which may be none."""

    scope: Scope
    acquires: Scope
    releases: Scope


@dataclass
class _Lanes:
    fenced: list[tuple[Moment | None, ...]] = field(default_factory=lambda: [(None,) * SYS] * WARP_SIZE)
    """Each lane's latest releasing fence of each reach."""
    announced: int = EMPTY
    """What each lane's strong writes release besides, about that lane alone."""
    observed: list[Reach] = field(default_factory=lambda: [NOTHING] * WARP_SIZE)
    """What each lane's strong reads saw released: an acquiring fence makes it known."""


class Atomics:
    def __init__(self, threads: Threads, assume: Assume, sites: Collection[Site]) -> None:
        self._threads, self._assume, self._join = threads, assume, threads.clocks.join
        self.fence_order = FenceOrder(threads, assume) if assume.orders_fences else None
        self._reads_acquire = Assume.READS_ACQUIRE in assume
        self._several_domains = threads.several_domains
        self._has_narrow_scopes = any(Scope.NONE < assume.scope(site) < GPU for site in sites)
        """Otherwise the block and the cluster can know nothing that the domain does not."""
        self._has_acquiring_reads = any(_reads(site) and assume.acquires(site) for site in sites)
        self._strengths: dict[int, _Strength] = {}
        self._last_writes = LastWrites()
        self._lanes: dict[Warp, _Lanes] = defaultdict(_Lanes)
        self._released_at: dict[_ThreadAt, Reach] = {}
        self._observed_at: dict[_ThreadAt, Reach] = {}

    def fence(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 8.8, the third form of each pattern: a fence ends an acquire pattern, and starts a release pattern."""
        state, scope = self._lanes[warp], self._assume.scope(site)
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
        state = self._lanes[warp]
        state.announced = self._join(state.announced, clock)

    def access(self, warp: Warp, row: Row, site: Site) -> None:
        """One lane's access. A vector is one access for each element (ISA 8.2.4)."""
        strength = self._strengths.get(site.id) or self._strength_of(site)
        memory, size = row.operand, site.element_bytes
        for address in range(row.target, row.target + site.bytes, size):
            location = (memory, address, size)
            sequence = self._last_writes.observable(location, warp, strength.scope)
            if site.observes:
                self._read(warp, row, strength, location, sequence)
            elif strength.acquires:
                # Nothing uses the value that it read, but it still ends the pattern of earlier reads.
                earlier = self._observed_at.get((warp, row.mask, location), NOTHING)
                self._acquire(warp, row.mask, earlier, strength.acquires)
            if not site.writes:
                continue
            # ISA 8.9.2: only a morally strong read-modify-write carries a sequence on. Any other write ends it.
            if sequence is None:
                self._last_writes.evict(location)
            if strength.scope:
                if sequence is None or not site.updates:
                    sequence = self._last_writes.start(location, warp, strength.scope)
                self._write(warp, row, strength, location, sequence)

    def _read(self, warp: Warp, row: Row, strength: _Strength, at: Location, sequence: ReleaseSequence | None) -> None:
        """ISA 8.8: an acquire pattern is an acquiring read, or a strong read that one of the same location follows."""
        seen = sequence.seen_by(warp) if sequence else NOTHING
        if self._has_acquiring_reads:
            key = (warp, row.mask, at)
            seen = self.merge(self._observed_at.get(key, NOTHING), seen)
            if seen != NOTHING:
                self._observed_at[key] = seen
        self.observe(warp, row.mask, seen, strength.acquires)
        if sequence and sequence.preceding and self.fence_order:
            self.fence_order.read(warp, row, sequence.preceding)

    def _write(self, warp: Warp, row: Row, strength: _Strength, at: Location, sequence: ReleaseSequence) -> None:
        """ISA 8.8: a release pattern is a releasing write, or a strong write after one to the same location."""
        sequence.scope, sequence.writer = strength.scope, warp
        if self.fence_order:
            sequence.preceding = self._join(sequence.preceding, self.fence_order.write(warp, row))
        key = (warp, row.mask, at)
        released = self._released_at.get(key, NOTHING)
        if strength.releases:
            through_this_write = self._threads.publish(warp, row.mask, row.seq + 1, row.epoch)
            released = self.merge(released, up_to(strength.releases, through_this_write))
            self._released_at[key] = released
        self.add(sequence, warp, self.merge(released, self.fenced(warp, row.mask)))

    def observe(self, warp: Warp, mask: int, seen: Reach, acquired: Scope) -> None:
        """These lanes read a location. They acquire up to `acquired` now, and a later fence may acquire the rest."""
        if seen == NOTHING:
            return
        self._acquire(warp, mask, seen, SYS if self._reads_acquire else acquired)
        if any(seen[acquired:]):
            observed = self._lanes[warp].observed
            for earlier, lanes in lanes_by_value(observed, mask).items():
                merged = self.merge(earlier, seen)
                for lane in lanes_of(lanes):
                    observed[lane] = merged

    def observed(self, warp: Warp, mask: int) -> Iterator[tuple[int, int]]:
        """Lanes of `mask`, each group with all that its strong reads saw released."""
        for seen, lanes in lanes_by_value(self._lanes[warp].observed, mask).items():
            yield lanes, self._threads.join_all(seen)

    def fenced(self, warp: Warp, mask: int) -> Reach:
        """What these lanes' earlier fences release through a strong write."""
        state = self._lanes.get(warp)
        if state is None:
            return NOTHING
        released = NOTHING
        if state.announced:
            released = up_to(SYS, self._threads.clocks.restrict(state.announced, mask))
        for moments, lanes in lanes_by_value(state.fenced, mask).items():
            # One fence mostly serves several reaches.
            known: dict[Moment | None, int] = {None: EMPTY}
            for moment in moments:
                if moment and moment not in known:
                    known[moment] = self._threads.known_at(moment, warp, lanes)
            released = self.merge(released, tuple(map(known.__getitem__, moments)))
        return released

    def add(self, releases: Releases, warp: Warp, released: Reach) -> None:
        """Leaves `released` for the block, the cluster and the domain of `warp`, and for the system."""
        to_block, to_cluster, to_domain, to_system = released
        if self._has_narrow_scopes:
            self._leave(releases, (CTA, warp.block), to_block)
            self._leave(releases, (CLUSTER, warp.cluster), to_cluster)
        self._leave(releases, (GPU, warp.domain), to_domain)
        if self._several_domains:
            self._leave(releases, (SYS, 0), to_system)

    def _leave(self, releases: Releases, audience: Audience, clock: int) -> None:
        if clock != EMPTY:
            releases.clocks[audience] = self._join(releases.clocks.get(audience, EMPTY), clock)

    def merge(self, first: Reach, second: Reach) -> Reach:
        if first in (NOTHING, second):
            return second
        if second == NOTHING:
            return first
        return tuple(map(self._join, first, second))

    def _acquire(self, warp: Warp, mask: int, seen: Reach, scope: Scope) -> None:
        """The release has reached this thread. The acquire's own scope must also reach the releasing one."""
        if scope and seen != NOTHING:
            self._threads.learn(warp, mask, self._threads.join_all(seen[:scope]))

    def _strength_of(self, site: Site) -> _Strength:
        scope = self._assume.scope(site)
        acquires = scope if _reads(site) and self._assume.acquires(site) else Scope.NONE
        releases = scope if self._assume.releases(site) else Scope.NONE
        self._strengths[site.id] = _Strength(scope, acquires, releases)
        return self._strengths[site.id]


def _reads(site: Site) -> bool:
    """Whether it can be part of an acquire pattern. A reduction never is (ISA 8.8)."""
    return site.observes or site.op == Op.ATOMIC
