"""barrier-phase: a thread could arrive twice in one round of the cluster barrier, even if this run was lucky."""

from collections import defaultdict

from racetrace_analyzer.checks.listener import Execution, Listener, Problem
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Warp
from racetrace_trace.vocabulary import SyncKind

_TWICE = Problem(
    "",
    "a thread can arrive twice in one round of the cluster barrier",
    "Nothing makes the second arrival wait until the round of the first has ended. A thread may arrive only once in a "
    "round: if it comes early, it is counted in place of another.",
    "Put barrier.cluster.wait between the two arrivals, or remove one of them.",
    in_shared_memory=False,
)


class ClusterRoundCheck(Listener):
    """A thread may arrive again only once it follows every arrival of its last round (ISA 9.7.13.3)."""

    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        self._rounds: dict[tuple[int, int], list[Row]] = defaultdict(list)
        self._unawaited: dict[Warp, list[Row]] = defaultdict(list)
        """A warp's arrivals, each with only the lanes that have not waited or arrived since."""
        self._accepted: dict[tuple[int, int], list[tuple[Row, Row]]] = defaultdict(list)
        """By round, second arrivals that follow it as far as it has been seen. A trial of a fix can extend it."""

    def before(self, warp: Warp, row: Row) -> None:
        if row.kind not in (SyncKind.CLUSTER_ARRIVE, SyncKind.CLUSTER_WAIT):
            return
        earlier = self._unawaited[warp]
        self._unawaited[warp] = [old._replace(mask=old.mask & ~row.mask) for old in earlier if old.mask & ~row.mask]
        if row.kind == SyncKind.CLUSTER_WAIT:
            return
        for first, second in self._accepted.pop((warp.cluster, row.phase), ()):
            self._report(_TWICE, first, second)
        for old in earlier:
            if lanes := old.mask & row.mask:
                pair = (old._replace(mask=lanes), row._replace(mask=lanes))
                if self._follows_round(warp, row, old.phase):
                    self._accepted[warp.cluster, old.phase].append(pair)
                else:
                    self._report(_TWICE, *pair)
        self._unawaited[warp].append(row)
        self._rounds[warp.cluster, row.phase].append(row)
        self._rounds.pop((warp.cluster, row.phase - 2), None)

    def _follows_round(self, warp: Warp, row: Row, phase: int) -> bool:
        """Another thread may have waited in its place, and then met it at a block barrier."""
        threads = self._threads
        others = (other for other in self._rounds[warp.cluster, phase] if other.key != row.key)
        arrivals = threads.join_all(threads.entry(other.key, other.seq, other.mask) for other in others)
        return row.phase > phase and self._clocks.covers(threads.known(warp), arrivals)
