"""ld.global.nc is outside the memory model (ISA 8.1 and 9.7.9.9): nothing shows it a write of its own launch."""

from collections.abc import Iterator

from racetrace_analyzer.catalog import Event
from racetrace_analyzer.conflicts.races import Example, Nature, Race
from racetrace_analyzer.conflicts.units import Unit
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.queries import Relation, query


def stale_reads(suspects: Relation, unit: Unit) -> Iterator[Race]:
    found = query(suspects.db, "conflicts/stale_reads", suspects=suspects, low=unit.low, high=unit.high)
    for pairs, first in found.rows():
        example = Example(Event(**first["write"]), Event(**first["read"]), first["address"])
        yield Race(unit.space, Nature.STALE_READ, pairs, False, (example, example), Assume.NOTHING)
