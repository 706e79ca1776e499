"""How bad a race is. docs/ordering.md has the same table in words."""

from enum import Enum

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.conflicts.search import Example, Nature, Race
from racetrace_analyzer.findings import Severity
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.queries import run


class Grade(Enum):
    """Worst first."""

    UNORDERED = Severity.ERROR, 0
    NARROW_SCOPE = Severity.ERROR, 1
    NO_ACQUIRE = Severity.WARNING, 2
    ONLY_VOLATILE = Severity.WARNING, 3
    EQUAL_BY_ACCIDENT = Severity.WARNING, 4
    SAME_VALUE = Severity.PEDANTIC, 5
    UNUSED_LOAD = Severity.PEDANTIC, 6
    THROUGH_SHUFFLE = Severity.PEDANTIC, 7

    def __init__(self, severity: Severity, rank: int) -> None:
        self.severity, self.rank = severity, rank


def grade(catalog: Catalog, race: Race) -> Grade:
    if race.cure == Assume.SHUFFLES_FORWARD:
        return Grade.THROUGH_SHUFFLE
    if race.nature == Nature.UNUSED_LOAD:
        return Grade.UNUSED_LOAD
    if race.nature == Nature.EQUAL_STORES and all(_equal_by_design(catalog, example) for example in set(race.examples)):
        return Grade.SAME_VALUE
    if race.cure and Assume.WIDE_SCOPES not in race.cure:
        return Grade.NO_ACQUIRE
    if race.nature == Nature.PLAIN:
        return Grade.NARROW_SCOPE if race.cure else Grade.UNORDERED
    return Grade.EQUAL_BY_ACCIDENT if race.nature == Nature.EQUAL_STORES else Grade.ONLY_VOLATILE


def _equal_by_design(catalog: Catalog, example: Example) -> bool:
    """Equal stores from one line are by design if both threads computed their value from the same memory."""
    first, second = catalog.sites[example.first.site], catalog.sites[example.second.site]
    if first.place != second.place or first.inputs is None or second.inputs is None:
        return False
    return _origins(catalog, example.first) == _origins(catalog, example.second)


def _origins(catalog: Catalog, store: Event) -> set[tuple[int, int]]:
    site = catalog.sites[store.site]
    if not site.inputs:
        return set()
    lanes = range(32) if site.pooled else [store.lane]
    parameters = {"launch": store.launch, "block": store.block, "warp": store.warp, "seq": store.seq}
    return set(run(catalog.db, "checks/origins", **parameters, inputs=list(site.inputs), lanes=list(lanes)).fetchall())
