"""How bad a race is. docs/ordering.md has the same table in words."""

from enum import Enum

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.equal_stores import equal_by_design, may_be_one_value
from racetrace_analyzer.conflicts.candidates import Example
from racetrace_analyzer.conflicts.search import Nature, Race
from racetrace_analyzer.findings import Severity
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.queries import run
from racetrace_trace.vocabulary import Engine, Uncertain


class Grade(Enum):
    """Worst first."""

    UNORDERED = Severity.ERROR, 0
    IN_FLIGHT = Severity.ERROR, 1
    NO_PROXY_FENCE = Severity.ERROR, 2
    NARROW_SCOPE = Severity.ERROR, 3
    NO_ACQUIRE = Severity.WARNING, 4
    UNFENCED_READ = Severity.WARNING, 5
    ONLY_VOLATILE = Severity.WARNING, 6
    EQUAL_BY_ACCIDENT = Severity.WARNING, 7
    SAME_VALUE = Severity.PEDANTIC, 8
    UNUSED_LOAD = Severity.PEDANTIC, 9
    THROUGH_SHUFFLE = Severity.PEDANTIC, 10
    PRODUCTION = Severity.PEDANTIC, 11
    UNCERTAIN = Severity.PEDANTIC, 12

    def __init__(self, severity: Severity, rank: int) -> None:
        self.severity, self.rank = severity, rank


_BY_CURE = {
    Assume.SHUFFLES_FORWARD: Grade.THROUGH_SHUFFLE,
    Assume.PRODUCTION: Grade.PRODUCTION,
    Assume.READS_ACQUIRE: Grade.NO_ACQUIRE,
}
_BY_NATURE = {
    Nature.PLAIN: Grade.UNORDERED,
    Nature.EQUAL_STORES: Grade.EQUAL_BY_ACCIDENT,
    Nature.UNUSED_LOAD: Grade.UNUSED_LOAD,
    Nature.ONLY_VOLATILE: Grade.ONLY_VOLATILE,
    Nature.IN_FLIGHT: Grade.IN_FLIGHT,
    Nature.NO_PROXY_FENCE: Grade.NO_PROXY_FENCE,
}


def grade(catalog: Catalog, race: Race) -> Grade:
    """The mildest grade that applies."""
    if _is_uncertain(catalog, race):
        return Grade.UNCERTAIN
    first, second = (catalog.sites[event.site] for event in (race.examples[0].first, race.examples[0].second))
    grades = [_BY_NATURE[race.nature], _BY_CURE.get(race.cure, Grade.NARROW_SCOPE if race.cure else Grade.UNORDERED)]
    if may_be_one_value(catalog, race):
        if all(equal_by_design(catalog, example) for example in set(race.examples)):
            return Grade.SAME_VALUE
        if first.engine.asynchronous or second.engine.asynchronous:
            grades[0] = Grade.UNORDERED  # When an engine writes is not known, so neither is what it overwrites.
    elif race.nature == Nature.NO_PROXY_FENCE:
        copied = first.engine == Engine.COPY and second.engine in (Engine.WGMMA, Engine.TENSOR_MMA)
        # cuda::memcpy_async becomes a bulk copy on its own, and its documented use has no fence before a refill.
        refilled = not first.writes and any("/__memcpy_async/" in frame.file for frame in second.stack)
        if copied or refilled or all(_is_tensor_slot(catalog, example) for example in set(race.examples)):
            return Grade.PRODUCTION
        grades.append(Grade.NO_PROXY_FENCE if first.writes else Grade.UNFENCED_READ)
    elif race.nature == Nature.IN_FLIGHT and first.engine == Engine.TENSOR_LOAD and ".dealloc" in second.opcode:
        return Grade.PRODUCTION
    return max(grades, key=lambda candidate: candidate.rank)


def _is_uncertain(catalog: Catalog, race: Race) -> bool:
    """Whether something that SASS does not show could order even the farthest pair. Nothing splits one instruction."""
    if race.nature in (Nature.IN_FLIGHT, Nature.NO_PROXY_FENCE):
        return False
    if race.nature == Nature.PLAIN and any(example.first.seq == example.second.seq for example in race.examples):
        return False
    first, second = race.examples[1].first, race.examples[1].second
    reach = {catalog.sites[event.site].uncertain for event in (first, second)}
    return first.block == second.block and (
        Uncertain.BLOCK in reach or (Uncertain.WARP in reach and first.warp == second.warp)
    )


def _is_tensor_slot(catalog: Catalog, example: Example) -> bool:
    """Whether this is the word in which tcgen05.alloc left its address, and nothing else has written it since."""
    if not any(site.opcode.startswith("tcgen05.alloc") for site in catalog.sites.values()):
        return False
    parameters = {"launch": example.first.launch, "block": example.first.block, "seq": example.first.seq}
    last = run(catalog.db, "checks/last_writer", **parameters, address=example.address).fetchall()
    return any(opcode.startswith("tcgen05.alloc") for (opcode,) in last)
