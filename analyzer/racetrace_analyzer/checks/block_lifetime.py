"""invalid-access: the shared memory of a cluster peer that may not have started, or may have exited."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.execution import event_of
from racetrace_analyzer.checks.faults import Account, make_finding
from racetrace_analyzer.findings import Finding, Kind
from racetrace_analyzer.ordering.clocks import EMPTY
from racetrace_analyzer.ordering.events import Derived, Row
from racetrace_analyzer.ordering.mbarriers import contribution
from racetrace_analyzer.ordering.tcgen05 import operation_key
from racetrace_analyzer.ordering.threads import BLOCK_BITS, Threads, Warp
from racetrace_analyzer.places import nearest_buffer
from racetrace_trace.vocabulary import ALL_LANES, RANK_SHIFT, Space, SyncKind

_WORDS = {
    "not have started": ("Nothing makes this access wait for that block to start.", "Put a cluster barrier before it."),
    "have exited": (
        "Nothing keeps that block running until this access is complete, and its shared memory ends with it.",
        "Put a cluster barrier after the last access, or make the block wait for an arrival that follows it.",
    ),
}


class LifetimeCheck:
    def __init__(self, catalog: Catalog, threads: Threads, _: object) -> None:
        self._catalog, self._threads = catalog, threads
        self._running: set[Warp] = set()
        self._exits: dict[tuple[int, int], int] = defaultdict(int)
        self._exited: Counter[tuple[int, int]] = Counter()
        self._accesses: dict[tuple[tuple[int, int], int], tuple[int, Row]] = {}
        self._found: dict[tuple[str, int], tuple[Row, int]] = {}

    def before(self, warp: Warp, row: Row) -> None:
        threads, site = self._threads, self._catalog.sites[row.site]
        launch, block = divmod(warp.block, 1 << BLOCK_BITS)
        own = (warp.cluster, self._catalog.launches[launch].rank_of(block))
        if warp not in self._running:
            self._running.add(warp)
            threads.learn(warp, ALL_LANES, threads.clocks.entry(threads.enrol(("started", own)), 0, ALL_LANES))
        if row.kind == SyncKind.EXIT:
            self._exits[own] = threads.clocks.join(self._exits[own], threads.publish(warp, row.mask, row.seq))
            self._exited[own] += row.mask.bit_count()
        elif row.kind == Derived.REMOTE:
            if site.engine.asynchronous:
                done = threads.clocks.entry(threads.enrol(operation_key(row.seq)), row.seq, 1 << row.target)
            else:
                done = threads.own_work(warp, row.mask, row.seq + 1)
            self._reach(warp, row._replace(target=row.operand), done)
        elif row.kind in (SyncKind.MBARRIER_ARRIVE, SyncKind.MBARRIER_EXPECT) and row.target >> RANK_SHIFT != own[1]:
            self._reach(warp, row, contribution(threads, warp, row, site))

    def _reach(self, warp: Warp, row: Row, done: int) -> None:
        threads, peer = self._threads, (warp.cluster, row.target >> RANK_SHIFT)
        started = threads.enrol(("started", peer))
        if not all(threads.clocks.knows(known, started, 0, ALL_LANES) for known in set(warp.clocks_of(row.mask))):
            self._report("not have started", row)
        self._accesses[peer, row.site] = (
            threads.clocks.join(self._accesses.get((peer, row.site), (EMPTY,))[0], done),
            row,
        )

    def _report(self, problem: str, row: Row) -> None:
        example, count = self._found.get((problem, row.site), (row, 0))
        self._found[problem, row.site] = (example, count + row.mask.bit_count())

    def findings(self) -> Iterator[Finding]:
        for (peer, _), (done, row) in self._accesses.items():
            finished = self._exited[peer] == self._catalog.launches[event_of(row).launch].threads
            if finished and not self._threads.clocks.covers(self._exits[peer], done):
                self._report("have exited", row)
        for (problem, _), (row, count) in self._found.items():
            event = event_of(row)
            buffer = nearest_buffer(self._catalog, event, Space.SHARED, row.target)
            message = (
                f"access to the shared memory of a block (cluster rank {row.target >> RANK_SHIFT}) that may {problem}"
            )
            account = Account(message, *_WORDS[problem], Space.SHARED, buffer.place(row.target) if buffer else None)
            yield make_finding(self._catalog, Kind.INVALID_ACCESS, problem, [event], count, account)
