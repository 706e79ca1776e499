"""Replays execution order, for the checks that ask what could have run before what, whatever the memory model says."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import pyarrow as pa

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.conflicts.search import Search
from racetrace_analyzer.findings import Finding, Severity
from racetrace_analyzer.ordering.events import Involved, Row
from racetrace_analyzer.ordering.replay import replay, spare_agents
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import BLOCK_BITS, WARP_BITS, Threads, Warp
from racetrace_analyzer.queries import Relation, StoredRelation, query
from racetrace_trace.vocabulary import Space, first_lane

CausalEvents = Callable[[], pa.Table]
"""Loads the events of happens-before for the clusters that are being replayed."""


class Listener(Protocol):
    def __init__(self, catalog: Catalog, threads: Threads, causal_events: CausalEvents) -> None: ...

    def before(self, warp: Warp, row: Row) -> None: ...

    def findings(self) -> Iterator[Finding]: ...


def event_of(row: Row) -> Event:
    place, warp = divmod(row.key, 1 << WARP_BITS)
    return Event(row.site, *divmod(place, 1 << BLOCK_BITS), warp, first_lane(row.mask), row.seq)


def timed_launches(catalog: Catalog) -> list[int]:
    return query(catalog.db, "checks/timed_launches").column()


def check_execution(search: Search, launch: int, kinds: Sequence[type[Listener]]) -> list[Finding]:
    """Clusters that did exactly what a clean one did are clean too. Pedantic findings are counted in samples."""
    with _clusters(search, launch, samples=True) as samples:
        found = list(_check(search, launch, samples, kinds))
    if not found:
        return found
    with _clusters(search, launch, samples=False) as clusters:
        if clusters.size == samples.size:
            return found
        if all(finding.severity == Severity.PEDANTIC for finding in found):
            return [replace(finding, count_exact=False) for finding in found]
        return list(_check(search, launch, clusters, kinds))


def _clusters(search: Search, launch: int, samples: bool) -> StoredRelation:
    alike = search.alike_clusters
    return query(search.db, "checks/whole_launch", alike_clusters=alike, launch=launch, samples=samples).store()


def _check(search: Search, launch: int, clusters: Relation, kinds: Sequence[type[Listener]]) -> Iterator[Finding]:
    involved = Involved(search.site_facts, clusters, launch, launch)
    with involved.signals(all_release=True) if search.signals else involved.no_signals() as signals:
        events = involved.events(signals, engines=True, execution=True)
        yield from _listen(search.catalog, events, kinds, lambda: involved.events(signals, engines=False))


def _listen(
    catalog: Catalog, events: pa.Table, kinds: Sequence[type[Listener]], causal_events: CausalEvents
) -> Iterator[Finding]:
    threads = Threads(catalog.launches, {}, {}, spare_agents(events, catalog.sites), proxies=False)
    listeners = [kind(catalog, threads, causal_events) for kind in kinds]
    for warp, row in replay(events, catalog.sites, threads, Assume.EXECUTION, Space.SHARED):
        for listener in listeners:
            listener.before(warp, row)
    for listener in listeners:
        yield from listener.findings()
