"""Fences, release and acquire (ISA 8.8, 8.9.2 and 8.9.4).

Knowledge is kept at two reaches: for the thread's own block, and for the whole device.
The run-time order of fence.sc pairs gives no edge, since it would let a lucky schedule hide a race.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from racetrace_analyzer.catalog import Site
from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Threads, Warp, lanes_of
from racetrace_trace.vocabulary import WARP_SIZE, Scope

SECTOR_BITS = 5


class Reach(NamedTuple):
    block: int = EMPTY
    device: int = EMPTY


_NOTHING = Reach()


@dataclass(frozen=True)
class _Moment:
    """A warp at a releasing fence. Each lane's release is made from it only if that lane goes on to write."""

    clocks: tuple[int, ...]
    seq: int
    epoch: int


@dataclass
class _Lanes:
    fenced: list[tuple[_Moment | None, _Moment | None]] = field(default_factory=lambda: [(None, None)] * WARP_SIZE)
    """Each lane's latest releasing fence of any scope, and its latest of device scope."""
    observed: list[Reach] = field(default_factory=lambda: [_NOTHING] * WARP_SIZE)
    """What each lane's strong reads saw released: an acquiring fence makes it known."""


@dataclass
class _Sequence:
    """The releases that a read of one location would observe: the last write's, and those its updates carried on."""

    size: int
    scope: Scope
    block: int
    device: int = EMPTY
    blocks: dict[int, int] = field(default_factory=dict)

    def is_strong_with(self, size: int, scope: Scope, block: int) -> bool:
        return size == self.size and (block == self.block or min(scope, self.scope) >= Scope.GPU)


Location = tuple[int, int, int]
"""A memory (a launch's global memory, or one block's shared memory), an address in it and a size."""


class Atomics:
    def __init__(self, threads: Threads, assume: Assume) -> None:
        self._threads, self._assume, self._join = threads, assume, threads.clocks.join
        self._reads_acquire = Assume.READS_ACQUIRE in assume
        self._lanes: dict[Warp, _Lanes] = {}
        self._sectors: dict[tuple[int, int], dict[int, _Sequence]] = {}
        self._released: dict[tuple[Warp, int, Location], Reach] = {}
        self._observed: dict[tuple[Warp, int, Location], Reach] = {}

    def fence(self, warp: Warp, mask: int, seq: int, epoch: int, site: Site) -> None:
        state, wide = self._state(warp), self._assume.scope(site) >= Scope.GPU
        if site.semantics.acquires:
            for lane in lanes_of(mask):
                self._acquire(warp, lane, state.observed[lane], wide)
        if site.semantics.releases:
            moment = _Moment(tuple(warp.clocks), seq, epoch)
            for lane in lanes_of(mask):
                state.fenced[lane] = (moment, moment if wide else state.fenced[lane][1])

    def access(self, warp: Warp, lane: int, seq: int, epoch: int, site: Site, memory: int, start: int) -> None:
        """A vector access is one access for each element (ISA 8.2.4)."""
        scope, size = self._assume.scope(site), site.element_bytes
        for address in range(start, start + site.bytes, size):
            sector = self._sectors.setdefault((memory, address >> SECTOR_BITS), {})
            sequence = sector.get(address)
            if sequence and not (scope and sequence.is_strong_with(size, scope, warp.block)):
                sequence = None
            if site.observes:
                seen = Reach(sequence.blocks.get(warp.block, EMPTY), sequence.device) if sequence else _NOTHING
                self._read(warp, lane, site, scope, (memory, address, size), seen)
            if not site.writes:
                continue
            for other in [a for a, s in sector.items() if a < address + size and address < a + s.size]:
                del sector[other]
            if scope:
                sequence = sector[address] = (
                    sequence if sequence and site.updates else _Sequence(size, scope, warp.block)
                )
                sequence.scope, sequence.block = scope, warp.block
                released = self._release(warp, lane, seq, epoch, site, scope, (memory, address, size))
                sequence.device = self._join(sequence.device, released.device)
                sequence.blocks[warp.block] = self._join(sequence.blocks.get(warp.block, EMPTY), released.block)

    def _read(self, warp: Warp, lane: int, site: Site, scope: Scope, location: Location, seen: Reach) -> None:
        """An acquire pattern ends with a fence, or with an acquiring read of the same location."""
        key = (warp, lane, location)
        if site.semantics.acquires or self._reads_acquire:
            self._acquire(
                warp,
                lane,
                self._merge(self._observed.get(key, _NOTHING), seen),
                scope >= Scope.GPU or self._reads_acquire,
            )
        if seen != _NOTHING:
            state = self._state(warp)
            state.observed[lane] = self._merge(state.observed[lane], seen)
            self._observed[key] = self._merge(self._observed.get(key, _NOTHING), seen)

    def _acquire(self, warp: Warp, lane: int, seen: Reach, wide: bool) -> None:
        self._threads.learn(warp, 1 << lane, self._join(seen.block, seen.device) if wide else seen.block)

    def _release(
        self, warp: Warp, lane: int, seq: int, epoch: int, site: Site, scope: Scope, location: Location
    ) -> Reach:
        """A release pattern starts with a fence, or with a releasing write to the same location."""
        key = (warp, lane, location)
        released = self._released.get(key, _NOTHING)
        if site.semantics.releases:
            now = self._publish(warp, lane, warp.clocks[lane], seq + 1, epoch)  # The write itself is included.
            released = self._released[key] = Reach(now, now if scope >= Scope.GPU else released.device)
        fenced = (
            m and self._publish(warp, lane, m.clocks[lane], m.seq, m.epoch) for m in self._state(warp).fenced[lane]
        )
        return self._merge(released, Reach(*(clock or EMPTY for clock in fenced)))

    def _publish(self, warp: Warp, lane: int, known: int, seq: int, epoch: int) -> int:
        earlier = self._join(known, self._threads.earlier_epochs(warp, epoch))
        return self._join(earlier, self._threads.own_work(warp, 1 << lane, seq))

    def _merge(self, first: Reach, second: Reach) -> Reach:
        if first == _NOTHING:
            return second
        return Reach(self._join(first.block, second.block), self._join(first.device, second.device))

    def _state(self, warp: Warp) -> _Lanes:
        return self._lanes.get(warp) or self._lanes.setdefault(warp, _Lanes())
