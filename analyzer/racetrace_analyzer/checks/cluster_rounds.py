"""barrier-phase: a thread could arrive twice in one round of the cluster barrier, even if this run was lucky."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.execution import event_of
from racetrace_analyzer.checks.faults import Account, make_finding
from racetrace_analyzer.findings import Finding, Kind
from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_trace.vocabulary import SyncKind

_ACCOUNT = Account(
    "a thread can arrive twice in one round of the cluster barrier",
    "Nothing makes the second arrival wait until the round of the first has ended. A thread may arrive only once in a "
    "round: if it comes early, it is counted in place of another.",
    "Put barrier.cluster.wait between the two arrivals, or remove one of them.",
)


class ClusterRoundCheck:
    """A thread may arrive again only once it follows every arrival of its last round (ISA 9.7.13.3)."""

    def __init__(self, catalog: Catalog, threads: Threads, _: object) -> None:
        self._catalog, self._threads = catalog, threads
        self._rounds: dict[tuple[int, int], list[Row]] = defaultdict(list)
        self._unawaited: dict[Warp, list[Row]] = defaultdict(list)
        """A warp's arrivals, each with only the lanes that have not waited or arrived since."""
        self._accepted: dict[tuple[int, int], list[tuple[Row, Row]]] = defaultdict(list)
        """By round, second arrivals that follow it as far as it has been seen. A trial of a fix can extend it."""
        self._examples: dict[tuple[int, int], tuple[Row, Row]] = {}
        self._counts: Counter[tuple[int, int]] = Counter()

    def before(self, warp: Warp, row: Row) -> None:
        if row.kind not in (SyncKind.CLUSTER_ARRIVE, SyncKind.CLUSTER_WAIT):
            return
        earlier = self._unawaited[warp]
        self._unawaited[warp] = [old._replace(mask=old.mask & ~row.mask) for old in earlier if old.mask & ~row.mask]
        if row.kind == SyncKind.CLUSTER_WAIT:
            return
        for first, second in self._accepted.pop((warp.cluster, row.phase), ()):
            self._report(first, second)
        for old in earlier:
            if lanes := old.mask & row.mask:
                pair = (old._replace(mask=lanes), row._replace(mask=lanes))
                if self._follows_round(warp, row, old.phase):
                    self._accepted[warp.cluster, old.phase].append(pair)
                else:
                    self._report(*pair)
        self._unawaited[warp].append(row)
        self._rounds[warp.cluster, row.phase].append(row)
        self._rounds.pop((warp.cluster, row.phase - 2), None)

    def _report(self, first: Row, second: Row) -> None:
        self._examples.setdefault(sites := (first.site, second.site), (first, second))
        self._counts[sites] += second.mask.bit_count()

    def _follows_round(self, warp: Warp, row: Row, phase: int) -> bool:
        """Another thread may have waited in its place, and then met it at a block barrier."""
        threads, arrivals = self._threads, EMPTY
        for other in self._rounds[warp.cluster, phase]:
            if other.key != row.key:
                arrivals = threads.clocks.join(arrivals, threads.entry(other.key, other.seq, other.mask))
        return row.phase > phase and threads.clocks.covers(threads.known(warp), arrivals)

    def findings(self) -> Iterator[Finding]:
        for sites, rows in self._examples.items():
            events = [event_of(row) for row in rows]
            yield make_finding(self._catalog, Kind.BARRIER_PHASE, "", events, self._counts[sites], _ACCOUNT)
