"""invalid-access: the shared memory of a cluster peer that may not have started, or may have exited."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from racetrace_analyzer.checks.listener import Execution, Listener, Problem, Uses, event_of
from racetrace_analyzer.findings import Finding, Kind
from racetrace_analyzer.ordering.events import Derived, Row
from racetrace_analyzer.ordering.mbarriers import contribution
from racetrace_analyzer.ordering.tcgen05 import operation_key
from racetrace_analyzer.ordering.threads import Warp
from racetrace_trace.vocabulary import ALL_LANES, RANK_SHIFT, SyncKind

_NOT_STARTED = Problem(
    "not have started",
    "access to the shared memory of a block (cluster rank {rank}) that may not have started",
    "Nothing makes this access wait for that block to start.",
    "Put a cluster barrier before it.",
    kind=Kind.INVALID_ACCESS,
)
_EXITED = Problem(
    "have exited",
    "access to the shared memory of a block (cluster rank {rank}) that may have exited",
    "Nothing keeps that block running until this access is complete, and its shared memory ends with it.",
    "Put a cluster barrier after the last access, or make the block wait for an arrival that follows it.",
    kind=Kind.INVALID_ACCESS,
)
_Block = tuple[int, int]
"""A cluster and a rank."""


class LifetimeCheck(Listener):
    def __init__(self, execution: Execution) -> None:
        super().__init__(execution)
        self._running: set[Warp] = set()
        self._before_exit: dict[_Block, int] = defaultdict(int)
        self._exited_threads: Counter[_Block] = Counter()
        self._accesses: dict[tuple[_Block, int], Uses] = defaultdict(Uses)
        """By the block that they reach, and by site."""

    def before(self, warp: Warp, row: Row) -> None:
        threads, clocks, site = self._threads, self._clocks, self._catalog.sites[row.site]
        own = (warp.cluster, warp.rank)
        if warp not in self._running:
            self._running.add(warp)
            threads.learn(warp, ALL_LANES, clocks.entry(self._start_of(own), 0, ALL_LANES))
        if row.kind == SyncKind.EXIT:
            self._before_exit[own] = clocks.join(self._before_exit[own], threads.publish(warp, row.mask, row.seq))
            self._exited_threads[own] += row.mask.bit_count()
        elif row.kind == Derived.REMOTE:
            if site.engine.asynchronous:
                done = clocks.entry(threads.enrol(operation_key(row.seq)), row.seq, 1 << row.target)
            else:
                done = threads.own_work(warp, row.mask, row.seq + 1)
            self._reach(warp, row._replace(target=row.operand), done)
        elif row.kind in (SyncKind.MBARRIER_ARRIVE, SyncKind.MBARRIER_EXPECT) and row.target >> RANK_SHIFT != warp.rank:
            self._reach(warp, row, contribution(threads, warp, row, site))

    def _start_of(self, block: _Block) -> int:
        """The agent whose time 0 is the block's start."""
        return self._threads.enrol(("started", block))

    def _reach(self, warp: Warp, row: Row, done: int) -> None:
        peer = (warp.cluster, row.target >> RANK_SHIFT)
        start = self._start_of(peer)
        if not all(self._clocks.knows(known, start, 0, ALL_LANES) for known in warp.viewpoints(row.mask)):
            self._report(_NOT_STARTED, row)
        self._accesses[peer, row.site].add(self._clocks, done, row)

    def findings(self) -> Iterator[Finding]:
        for (peer, _), accesses in self._accesses.items():
            launch = self._catalog.launches[event_of(accesses.last).launch]
            finished = self._exited_threads[peer] == launch.threads
            if finished and not self._clocks.covers(self._before_exit[peer], accesses.clock):
                self._report(_EXITED, accesses.last)
        return super().findings()
