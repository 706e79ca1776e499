"""Whether racing stores write one value by design."""

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.origins import origins_of
from racetrace_analyzer.conflicts.races import Example, Nature, Race
from racetrace_trace.vocabulary import Space


def may_be_one_value(catalog: Catalog, race: Race) -> bool:
    return race.nature == Nature.EQUAL_STORES or _may_be_rounding(catalog, race)


def _may_be_rounding(catalog: Catalog, race: Race) -> bool:
    """Triton stores a reduction's result from every lane, and a fused product rounds differently in each."""
    first, second = (catalog.sites[event.site] for event in (race.examples[0].first, race.examples[0].second))
    one_store = first.instruction == second.instruction and bool(first.pooled)
    return race.nature == Nature.PLAIN and race.space == Space.SHARED and one_store and first.language.by_triton


def equal_by_design(catalog: Catalog, example: Example) -> bool:
    """Equal stores from one line are by design if both threads computed their value from the same memory."""
    first, second = catalog.sites[example.first.site], catalog.sites[example.second.site]
    if first.place != second.place or first.inputs is None or second.inputs is None:
        return False
    different_parts = (first.dealt or second.dealt) and example.first.lane != example.second.lane
    if different_parts and not first.language.by_triton:  # Triton lays a small tile out with copies in several lanes.
        return False
    return origins_of(catalog, example.first).match(origins_of(catalog, example.second))
