"""deadlock: no thread of a block can go on."""

from collections import defaultdict
from collections.abc import Iterator

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Account, Fault, make_finding
from racetrace_analyzer.findings import Finding, Kind
from racetrace_trace.vocabulary import FaultKind

_NAMED_BARRIERS = 16


def deadlocks(catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    launches: dict[int, list[Fault]] = defaultdict(list)
    for fault in faults:
        if fault.kind == FaultKind.STUCK:
            launches[fault.event.launch].append(fault)
    for stuck in launches.values():
        account = Account(
            "threads wait for something that cannot happen",
            " ".join(f"Line {catalog.sites[fault.event.site].line} waits {_awaited(fault)}." for fault in stuck),
            "Make every arrival and byte that a barrier counts reach it, or correct the count. "
            "At a block barrier, a warp counts only once all its lanes are there.",
        )
        yield make_finding(catalog, Kind.DEADLOCK, "", [f.event for f in stuck], sum(f.threads for f in stuck), account)


def _awaited(fault: Fault) -> str:
    barrier = f"barrier {fault.address}" if fault.address < _NAMED_BARRIERS else "the cluster barrier"
    return fault.message or f"at {barrier}, where {fault.actual} of {fault.expected} threads count as arrived"
