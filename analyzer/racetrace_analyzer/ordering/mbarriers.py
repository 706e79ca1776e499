"""mbarriers and the cluster barrier (ISA 9.7.13.15 and 9.7.13.3)."""

from collections import defaultdict
from dataclasses import dataclass, field

from racetrace_analyzer.ordering.atomics import Atomics, Reach, Releases, up_to, within
from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.groups import queue_of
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

    def copy(self) -> "_Arrivals":
        return _Arrivals(Releases(dict(self.released.clocks)), Releases(dict(self.preceding.clocks)))


@dataclass
class _Barrier:
    """Arrivals are updates, so a phase carries the releases of earlier phases on."""

    current: _Arrivals = field(default_factory=_Arrivals)
    completed: _Arrivals = field(default_factory=_Arrivals)


def contribution(threads: Threads, warp: Warp, row: Row, site: Site) -> int:
    """The clock that knows just this event on a barrier to have taken place."""
    if row.kind == SyncKind.MBARRIER_COMPLETE:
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
        self._rounds: dict[tuple[int, int], _Arrivals] = defaultdict(_Arrivals)

    def initialize(self, warp: Warp, row: Row, site: Site) -> None:
        self._barriers.pop((warp.cluster, row.target), None)

    def contribute(self, warp: Warp, row: Row, site: Site) -> None:
        self._arrive(warp, row, site, self._barriers[warp.cluster, row.target].current)

    def expect(self, warp: Warp, row: Row, site: Site) -> None:
        """A bare expect_tx or complete_tx is a relaxed update. In arrive.expect_tx, the arrival does the releasing."""
        if self._execution or not site.semantics.releases:
            self.contribute(warp, row, site)

    def end_phase(self, warp: Warp, row: Row, site: Site) -> None:
        barrier = self._barriers[warp.cluster, row.target]
        barrier.completed = barrier.current.copy()

    def wait(self, warp: Warp, row: Row, site: Site) -> None:
        self._acquire(warp, row, site, self._barriers[warp.cluster, row.target].completed)

    def cluster_arrive(self, warp: Warp, row: Row, site: Site) -> None:
        self._rounds.pop((warp.cluster, row.phase - 2), None)
        self._arrive(warp, row, site, self._rounds[warp.cluster, row.phase])

    def cluster_wait(self, warp: Warp, row: Row, site: Site) -> None:
        self._acquire(warp, row, site, self._rounds[warp.cluster, row.phase])

    def _arrive(self, warp: Warp, row: Row, site: Site, arrivals: _Arrivals) -> None:
        self._atomics.add(arrivals.released, warp, self._released(warp, row, site))
        if (order := self._atomics.fence_order) and not site.engine.asynchronous:
            self._atomics.add(arrivals.preceding, warp, up_to(self._assume.scope(site), order.write(warp, row)))

    def _acquire(self, warp: Warp, row: Row, site: Site, arrivals: _Arrivals) -> None:
        scope = self._assume.scope(site)
        acquired = scope if self._assume.acquires(site) else Scope.NONE
        self._atomics.observe(warp, row.mask, within(scope, arrivals.released.seen_by(warp)), acquired)
        if (order := self._atomics.fence_order) and arrivals.preceding.clocks:
            order.read(warp, row, self._threads.join_all(arrivals.preceding.seen_by(warp)[:scope]))

    def _released(self, warp: Warp, row: Row, site: Site) -> Reach:
        """A copy's completion publishes that copy alone. A commit also publishes its thread's earlier work."""
        threads, scope = self._threads, self._assume.scope(site)
        itself = contribution(threads, warp, row, site) if self._execution or site.engine == Engine.BULK else EMPTY
        if site.engine == Engine.TENSOR_MMA:
            itself = self._pipelines.add_completion(warp, row.mask, itself)
        elif site.engine == Engine.COPY and not self._execution:
            return up_to(scope, threads.entry(queue_of(warp.key, site.engine), row.seq, row.mask))
        elif site.engine == Engine.BULK and not self._execution:
            return up_to(scope, itself)
        earlier = threads.publish(warp, row.mask, row.seq, row.epoch) if self._assume.releases(site) else EMPTY
        own = up_to(scope, threads.clocks.join(itself, earlier))
        return own if earlier else self._atomics.merge(own, within(scope, self._atomics.fenced(warp, row.mask)))
