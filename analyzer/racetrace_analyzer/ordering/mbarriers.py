"""mbarriers (ISA 9.7.13.15) and the cluster barrier (9.7.13.3).

An arrival is a write in a release pattern, and a wait that passes is a read in an acquire pattern (8.8).
"""

from collections import defaultdict
from dataclasses import dataclass, field

from racetrace_analyzer.ordering.atomics import Atomics
from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.groups import queue_of
from racetrace_analyzer.ordering.releases import Reach, Releases, up_to, within
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.tcgen05 import Pipelines, operation_key
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import MAX_CLUSTER, Engine, Scope, SyncKind


@dataclass
class _Arrivals:
    released: Releases = field(default_factory=Releases)
    preceding: Releases = field(default_factory=Releases)
    """What they left for the order of fence.sc."""


@dataclass
class _Barrier:
    """Arrivals are updates, so a phase carries the releases of earlier phases on (ISA 8.9.2)."""

    current: _Arrivals = field(default_factory=_Arrivals)
    completed: _Arrivals = field(default_factory=_Arrivals)


def contribution(threads: Threads, warp: Warp, row: Row, site: Site) -> int:
    """The clock that knows just this event on a barrier to have taken place."""
    if row.kind == SyncKind.MBARRIER_COMPLETE:
        # A multicast completes for each block separately, so an operation's lanes stand for ranks.
        operation, rank = divmod(row.operand, MAX_CLUSTER)
        return threads.clocks.entry(threads.enrol(operation_key(operation)), operation, 1 << rank)
    if site.engine.asynchronous:
        return threads.clocks.entry(threads.enrol(operation_key(row.seq)), row.seq, row.mask)
    return threads.own_work(warp, row.mask, row.seq + 1)


class Mbarriers:
    def __init__(self, threads: Threads, atomics: Atomics, pipelines: Pipelines, assume: Assume) -> None:
        self._threads, self._atomics, self._pipelines, self._assume = threads, atomics, pipelines, assume
        self._execution = Assume.EXECUTION in assume
        self._barriers: dict[tuple[int, int], _Barrier] = defaultdict(_Barrier)
        """By cluster and address."""
        self._rounds: dict[tuple[int, int], _Arrivals] = defaultdict(_Arrivals)
        """Of the cluster barrier, by cluster and round."""

    def initialize(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.13.15.9: it is a new object, which carries no release."""
        self._barriers.pop((warp.cluster, row.target), None)

    def contribute(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.13.15.7 and 9.7.13.15.5.2: an arrive-on or a complete-tx operation, in the current phase."""
        self._arrive(warp, row, site, self._barriers[warp.cluster, row.target].current)

    def expect(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.13.15.11: a bare expect_tx is a relaxed update. In arrive.expect_tx, the arrival releases."""
        if self._execution or not site.semantics.releases:
            self.contribute(warp, row, site)

    def end_phase(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.13.15.6."""
        barrier = self._barriers[warp.cluster, row.target]
        barrier.completed = _Arrivals(barrier.current.released.copy(), barrier.current.preceding.copy())

    def wait(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 9.7.13.15.16: it acquires what the completed phase released. A failed wait is not recorded."""
        self._acquire(warp, row, site, self._barriers[warp.cluster, row.target].completed)

    def cluster_arrive(self, warp: Warp, row: Row, site: Site) -> None:
        """ISA 8.9.4: barrier.cluster.arrive synchronizes with barrier.cluster.wait."""
        self._rounds.pop((warp.cluster, row.phase - 2), None)  # Nobody can still be waiting for that round.
        self._arrive(warp, row, site, self._rounds[warp.cluster, row.phase])

    def cluster_wait(self, warp: Warp, row: Row, site: Site) -> None:
        self._acquire(warp, row, site, self._rounds[warp.cluster, row.phase])

    def _arrive(self, warp: Warp, row: Row, site: Site, arrivals: _Arrivals) -> None:
        scope, fence_order = self._assume.scope(site), self._atomics.fence_order
        self._atomics.add(arrivals.released, warp, self._released(warp, row, site, scope))
        if fence_order and not site.engine.asynchronous:
            self._atomics.add(arrivals.preceding, warp, up_to(scope, fence_order.write(warp, row)))

    def _acquire(self, warp: Warp, row: Row, site: Site, arrivals: _Arrivals) -> None:
        scope, fence_order = self._assume.scope(site), self._atomics.fence_order
        seen = within(scope, arrivals.released.seen_by(warp))
        acquired = scope if self._assume.acquires(site) else Scope.NONE
        self._atomics.observe(warp, row.mask, seen, acquired)
        if fence_order and arrivals.preceding.clocks:
            preceding = within(scope, arrivals.preceding.seen_by(warp))
            fence_order.read(warp, row, self._threads.join_all(preceding))

    def _released(self, warp: Warp, row: Row, site: Site, scope: Scope) -> Reach:
        threads, own = self._threads, EMPTY
        if self._execution:
            own = contribution(threads, warp, row, site)
        elif site.engine == Engine.COPY:
            # ISA 8.9.1.1: cp.async.mbarrier.arrive follows the thread's earlier cp.async, and nothing else.
            return up_to(scope, threads.entry(queue_of(warp.key, site.engine), row.seq, row.mask))
        elif site.engine == Engine.BULK:
            # ISA 8.9.1.1: a bulk copy's complete-tx follows that copy alone.
            return up_to(scope, contribution(threads, warp, row, site))
        if site.engine == Engine.TENSOR_MMA:
            own = self._pipelines.commit(warp, row.mask, own)
        earlier = EMPTY
        if self._assume.releases(site):
            earlier = threads.publish(warp, row.mask, row.seq, row.epoch)
        released = up_to(scope, threads.clocks.join(own, earlier))
        if earlier != EMPTY:
            return released
        # ISA 8.8: a relaxed arrival is still a strong write, which passes on what an earlier fence released.
        return self._atomics.merge(released, within(scope, self._atomics.fenced(warp, row.mask)))
