"""Replays execution order, for the checks that ask what could have run before what, whatever the memory model says."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.conflicts.search import Search
from racetrace_analyzer.findings import Finding, Severity
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.replay import replay, spare_agents
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import BLOCK_BITS, WARP_BITS, Threads, Warp
from racetrace_analyzer.queries import run, table
from racetrace_trace.vocabulary import Space, first_lane


class Listener(Protocol):
    def __init__(self, catalog: Catalog, threads: Threads) -> None: ...

    def before(self, warp: Warp, row: Row) -> None: ...

    def findings(self) -> Iterator[Finding]: ...


def event_of(row: Row) -> Event:
    place, warp = divmod(row.key, 1 << WARP_BITS)
    return Event(row.site, *divmod(place, 1 << BLOCK_BITS), warp, first_lane(row.mask), row.seq)


def timed_launches(catalog: Catalog) -> list[int]:
    return [launch for (launch,) in run(catalog.db, "checks/timed_launches").fetchall()]


def check_execution(search: Search, launch: int, kinds: Sequence[type[Listener]]) -> list[Finding]:
    """Clusters that did exactly what a clean one did are clean too. Pedantic findings are counted in samples."""

    def involve(samples: bool) -> int:
        ((clusters,),) = run(search.db, "checks/whole_launch", first_launch=launch, samples=samples).fetchall()
        return int(clusters)

    sampled = involve(samples=True)
    found = list(_check(search, launch, kinds))
    if not found or involve(samples=False) == sampled:
        return found
    if all(finding.severity == Severity.PEDANTIC for finding in found):
        return [replace(finding, count_exact=False) for finding in found]
    return list(_check(search, launch, kinds))


def _check(search: Search, launch: int, kinds: Sequence[type[Listener]]) -> Iterator[Finding]:
    """Replays the clusters in the table `involved`."""
    catalog, db = search.catalog, search.db
    parameters = {"first_launch": launch, "last_launch": launch, "execution": True, "engines": True, "shuffles": False}
    run(db, "ordering/signals" if search.signals else "ordering/no_signals", **parameters)
    events = table(db, "ordering/events", **parameters)
    threads = Threads(catalog.launches, {}, {}, spare_agents(events, catalog.sites), proxies=False)
    listeners = [kind(catalog, threads) for kind in kinds]
    for warp, row in replay(events, catalog.sites, threads, Assume.EXECUTION, Space.SHARED):
        for listener in listeners:
            listener.before(warp, row)
    for listener in listeners:
        yield from listener.findings()
