"""Whether racing stores write one value by design."""

from collections import defaultdict
from dataclasses import dataclass, field

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.checks.dialects import is_triton
from racetrace_analyzer.conflicts.candidates import Example
from racetrace_analyzer.conflicts.search import Nature, Race
from racetrace_analyzer.queries import run
from racetrace_trace.vocabulary import WARP_SIZE, Space


@dataclass
class _Origins:
    places: set[tuple[int, int]] = field(default_factory=set)
    """Each is a memory and an address in it."""
    constants: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    """By site. The trace leaves out a read of constant memory that repeats another warp's."""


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
    one, other = _origins(catalog, example.first), _origins(catalog, example.second)
    both_recorded = one.constants.keys() & other.constants.keys()
    return one.places == other.places and all(one.constants[site] == other.constants[site] for site in both_recorded)


def _origins(catalog: Catalog, store: Event) -> _Origins:
    site, origins = catalog.sites[store.site], _Origins()
    if not site.inputs:
        return origins
    spread = site.spread if site.spread is not None else WARP_SIZE - 1 if site.pooled else 0
    rows = run(
        catalog.db,
        "checks/origins",
        **vars(store),
        lanes=[lane for lane in range(WARP_SIZE) if not (lane ^ store.lane) & ~spread],
        inputs=list(site.inputs),
        own=list(site.own_inputs or ()),
        carried=list(site.carried_inputs or ()),
        detailed=site.own_inputs is not None,
    )
    for constant_site, memory, address in rows.fetchall():
        if constant_site is None:
            origins.places.add((memory, address))
        else:
            origins.constants[constant_site].add(address)
    return origins
