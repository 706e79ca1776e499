"""What has been released on a location, and who may acquire it (ISA 8.5, 8.7 and 8.9.2).

Knowledge is kept at four reaches, one for each scope: the thread's block, its cluster, its domain and the system.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.threads import Warp
from racetrace_trace.vocabulary import Scope

SECTOR_BITS = 5
# Looking up an enum's member takes as long as a call, and this code runs for every lane.
CTA, CLUSTER, GPU, SYS = Scope.CTA, Scope.CLUSTER, Scope.GPU, Scope.SYS

Reach = tuple[int, ...]
"""One clock for each scope, from the block's up."""
NOTHING: Reach = (EMPTY,) * SYS
Location = tuple[int, int, int]
"""A memory (a launch's global memory, or one cluster's shared memory), an address in it and a size."""
Audience = tuple[Scope, int]
"""A scope, and which block, cluster or domain. There is one system, with the number 0."""


def up_to(scope: Scope, clock: int) -> Reach:
    """`clock` at every reach that `scope` includes."""
    return (clock,) * scope + NOTHING[scope:]


def within(scope: Scope, reach: Reach) -> Reach:
    """The part of `reach` that `scope` includes."""
    return reach[:scope] + NOTHING[scope:]


@dataclass(slots=True)
class Releases:
    clocks: dict[Audience, int] = field(default_factory=dict)

    def seen_by(self, warp: Warp) -> Reach:
        get = self.clocks.get
        return (
            get((CTA, warp.block), EMPTY),
            get((CLUSTER, warp.cluster), EMPTY),
            get((GPU, warp.domain), EMPTY),
            get((SYS, 0), EMPTY),
        )

    def copy(self) -> "Releases":
        return Releases(dict(self.clocks))


@dataclass(slots=True, kw_only=True)
class ReleaseSequence(Releases):
    """The last strong write to a location, with its own release and those that it carries on as an update."""

    size: int
    scope: Scope
    writer: Warp
    preceding: int = EMPTY
    """What these writes left for the order of fence.sc."""


class LastWrites:
    """The release sequence of each location whose last write was strong."""

    def __init__(self) -> None:
        self._sectors: dict[tuple[int, int], dict[int, ReleaseSequence]] = defaultdict(dict)
        """By memory and sector, and then by address."""

    def observable(self, location: Location, warp: Warp, scope: Scope) -> ReleaseSequence | None:
        """ISA 8.9.2: an access observes the last write only if the two are morally strong (8.7)."""
        memory, address, size = location
        last = self._sectors[memory, address >> SECTOR_BITS].get(address)
        if last is None or last.size != size:
            return None
        needed = warp.scope_to(last.writer)
        return last if scope >= needed and last.scope >= needed else None

    def evict(self, location: Location) -> None:
        """Ends every sequence that shares a byte with the location."""
        memory, address, size = location
        sector = self._sectors[memory, address >> SECTOR_BITS]
        for start, sequence in list(sector.items()):
            if start < address + size and address < start + sequence.size:
                del sector[start]

    def start(self, location: Location, warp: Warp, scope: Scope) -> ReleaseSequence:
        memory, address, size = location
        sequence = ReleaseSequence(size=size, scope=scope, writer=warp)
        self._sectors[memory, address >> SECTOR_BITS][address] = sequence
        return sequence
