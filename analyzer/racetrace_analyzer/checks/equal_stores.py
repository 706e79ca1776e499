"""Whether racing stores write one value by design."""

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.checks.dialects import is_triton
from racetrace_analyzer.conflicts.candidates import Example
from racetrace_analyzer.conflicts.search import Nature, Race
from racetrace_analyzer.queries import run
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
    return _origins(catalog, example.first) == _origins(catalog, example.second)


def _origins(catalog: Catalog, store: Event) -> set[tuple[int, int]]:
    site = catalog.sites[store.site]
    if not site.inputs:
        return set()
    lanes = range(32) if site.pooled else [store.lane]
    parameters = {"launch": store.launch, "block": store.block, "warp": store.warp, "seq": store.seq}
    return set(run(catalog.db, "checks/origins", **parameters, inputs=list(site.inputs), lanes=list(lanes)).fetchall())
