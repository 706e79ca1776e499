"""barrier-phase: an arrival at a named barrier could count toward the round before, even if this run was lucky."""

from collections import defaultdict
from collections.abc import Iterator

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.execution import event_of
from racetrace_analyzer.checks.faults import Account, make_finding
from racetrace_analyzer.findings import Finding, Kind
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_trace.vocabulary import SyncKind

_ARRIVALS = (SyncKind.BLOCK_SYNC, SyncKind.BARRIER_SYNC, SyncKind.BARRIER_ARRIVE)


class RoundCheck:
    """A warp may arrive only once it follows every other warp's arrival in the round before (ISA 9.7.13.1)."""

    def __init__(self, catalog: Catalog, threads: Threads, _: object) -> None:
        self._catalog, self._threads = catalog, threads
        self._rounds: dict[tuple[int, int, int], list[Row]] = defaultdict(list)
        self._found: dict[tuple[int, int], tuple[Row, Row, int]] = {}

    def before(self, warp: Warp, row: Row) -> None:
        if row.kind not in _ARRIVALS:
            return
        threads = self._threads
        self._rounds[warp.block, row.target, row.phase].append(row)
        self._rounds.pop((warp.block, row.target, row.phase - 2), None)
        earlier = self._rounds.get((warp.block, row.target, row.phase - 1), ())
        if any(other.key == row.key and other.kind != SyncKind.BARRIER_ARRIVE for other in earlier):
            return  # It waited in that round.
        known = threads.join_all(warp.clocks)
        for other in earlier:
            if other.key != row.key and not threads.clocks.knows(
                known, threads.agents[other.key], other.seq - 1, other.mask
            ):
                first, second, count = self._found.get((other.site, row.site), (other, row, 0))
                self._found[other.site, row.site] = (first, second, count + row.mask.bit_count())
                return

    def findings(self) -> Iterator[Finding]:
        for first, second, count in self._found.values():
            account = Account(
                f"an arrival at barrier {second.target} can count toward the wrong round",
                f"The second arrival is meant for round {second.phase}, but nothing makes it wait until the first has "
                "arrived in the round before. If it comes early, it completes that round in the other warp's place.",
                "Give each group of warps a barrier of its own, or make the arriving warp wait on a second barrier "
                "before it arrives again.",
            )
            yield make_finding(
                self._catalog, Kind.BARRIER_PHASE, "", [event_of(first), event_of(second)], count, account
            )
