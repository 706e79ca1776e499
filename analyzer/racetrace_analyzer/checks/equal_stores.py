"""Whether racing stores write one value by design."""

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.dialects import is_triton
from racetrace_analyzer.checks.origins import origins_of
from racetrace_analyzer.conflicts.races import Example, Nature, Race
from racetrace_trace.vocabulary import Space


def may_be_one_value(catalog: Catalog, race: Race) -> bool:
    return race.nature == Nature.EQUAL_STORES or _may_be_rounding(catalog, race)


def _may_be_rounding(catalog: Catalog, race: Race) -> bool:
    """Triton stores a reduction's result from every lane, and a fused product rounds differently in each."""
    first, second = (catalog.sites[event.site] for event in (race.examples[0].first, race.examples[0].second))
    one_store = first.instruction == second.instruction and bool(first.pooled)
    return race.nature == Nature.PLAIN and race.space == Space.SHARED and one_store and is_triton(catalog, first.file)


def equal_by_design(catalog: Catalog, example: Example) -> bool:
    """Equal stores from one line are by design if both threads computed their value from the same memory."""
    first, second = catalog.sites[example.first.site], catalog.sites[example.second.site]
    if first.place != second.place or first.inputs is None or second.inputs is None:
        return False
    # Triton lays a small tile out with copies in several lanes.
    if (
        (first.dealt or second.dealt)
        and example.first.lane != example.second.lane
        and not is_triton(catalog, first.file)
    ):
        return False
    return origins_of(catalog, example.first).match(origins_of(catalog, example.second))
