"""Replays execution order, for the checks that ask what could have run before what, whatever the memory model says."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.listener import Execution, Listener
from racetrace_analyzer.conflicts.search import Search
from racetrace_analyzer.findings import Finding, Severity
from racetrace_analyzer.ordering.events import Involved
from racetrace_analyzer.ordering.replay import replay, spare_agents
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Threads
from racetrace_analyzer.queries import Relation, StoredRelation, query
from racetrace_trace.vocabulary import Space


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
    catalog, involved = search.catalog, Involved(search.site_facts, clusters, launch, launch)
    with involved.signals(all_release=True) if search.signals else involved.no_signals() as signals:
        events = involved.events(signals, engines=True, execution=True)
        threads = Threads(catalog.launches, {}, {}, spare_agents(events, catalog.sites), proxies=False)
        execution = Execution(catalog, threads, lambda: involved.events(signals, engines=False))
        listeners = [kind(execution) for kind in kinds]
        for warp, row in replay(events, catalog.sites, threads, Assume.EXECUTION, Space.SHARED):
            for listener in listeners:
                listener.before(warp, row)
        for listener in listeners:
            yield from listener.findings()
