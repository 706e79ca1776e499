"""deadlock: no thread of a block can go on."""

from collections import defaultdict
from collections.abc import Iterator

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Account, Fault, make_finding, name_threads
from racetrace_analyzer.findings import Finding, Kind
from racetrace_trace.vocabulary import FaultKind

_NAMED_BARRIERS = 16


def deadlocks(catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    launches: dict[int, list[Fault]] = defaultdict(list)
    for fault in faults:
        if fault.kind == FaultKind.STUCK:
            launches[fault.event.launch].append(fault)
    for stuck in launches.values():
        sites: dict[int, list[Fault]] = defaultdict(list)
        for fault in stuck:
            sites[fault.event.site].append(fault)
        waits = (
            f"{_who(faults)} at {catalog.line_words(site)} {_awaited(faults[0])}." for site, faults in sites.items()
        )
        account = Account(
            "threads wait for something that cannot happen",
            " ".join(waits),
            "Make every arrival and byte that a barrier counts reach it, or correct the count. "
            "At a block barrier, a warp counts only once all its lanes are there.",
        )
        events = [faults[0].event for faults in sites.values()]
        yield make_finding(catalog, Kind.DEADLOCK, "", events, sum(fault.threads for fault in stuck), account)


def _who(faults: list[Fault]) -> str:
    block = faults[0].event.block
    warps = ((fault.event.warp, fault.mask) for fault in faults if fault.event.block == block)
    return f"In block {block}, {name_threads(warps)} must wait"


def _awaited(fault: Fault) -> str:
    barrier = f"barrier {fault.address}" if fault.address < _NAMED_BARRIERS else "the cluster barrier"
    return fault.message or f"at {barrier}, where {fault.actual} of {fault.expected} threads count as arrived"
