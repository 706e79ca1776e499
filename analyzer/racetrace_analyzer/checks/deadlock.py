"""deadlock: no thread of a block can go on."""

from collections import defaultdict
from collections.abc import Iterator

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Account, Fault, make_finding
from racetrace_analyzer.findings import Finding, Kind
from racetrace_trace.vocabulary import FaultKind


def deadlocks(catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    launches: dict[int, list[Fault]] = defaultdict(list)
    for fault in faults:
        if fault.kind == FaultKind.STUCK:
            launches[fault.event.launch].append(fault)
    for stuck in launches.values():
        waits = " ".join(
            f"Line {catalog.sites[f.event.site].line} waits at barrier {f.address}, "
            f"where {f.actual} of {f.expected} threads count as arrived."
            for f in stuck
        )
        account = Account(
            "threads wait at barriers that cannot complete",
            f"{waits} A warp counts only once all its lanes are at the same barrier.",
            "Make every thread that a barrier counts reach it, or correct the count.",
        )
        yield make_finding(catalog, Kind.DEADLOCK, "", [f.event for f in stuck], sum(f.threads for f in stuck), account)
