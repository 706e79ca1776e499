"""What a block leaves undone when it exits: bulk stores in flight, and tensor memory allocated."""

from collections.abc import Iterator
from dataclasses import replace

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.checks.advice import worded
from racetrace_analyzer.checks.faults import Account, Fault, make_finding
from racetrace_analyzer.findings import Finding, Kind, Severity
from racetrace_analyzer.queries import query
from racetrace_trace.reader import Trace
from racetrace_trace.vocabulary import WARP_SIZE, Engine, Role, Space

_WAIT = "To meet the letter of the memory model, put {WAIT_FOR_STORES} before the exit."
_WRITES_IN_FLIGHT = Account(
    "a thread exits while its bulk store may still be writing",
    "It waits only with wait_group.read, which frees the source, and leaves the writes to the end of the kernel. "
    "CUTLASS's tma_store_wait and ThunderKittens rely on this.",
    _WAIT,
    Space.GLOBAL,
)
_ALL_IN_FLIGHT = Account(
    "a thread exits while its bulk store may still be reading shared memory",
    "No wait covers its last store, which is left to the end of the kernel. ThunderKittens relies on this.",
    _WAIT,
    Space.SHARED,
)


def loose_ends(trace: Trace, catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    """In a trace with gaps, or a launch that was stopped, the missing step may only not have been reached."""
    if not trace.gaps:
        stopped = {fault.event.launch for fault in faults if fault.fatal}
        for finding in (*_unawaited_stores(catalog), *_leaked_columns(catalog)):
            if finding.sites[0].launch not in stopped:
                yield finding


def _unawaited_stores(catalog: Catalog) -> Iterator[Finding]:
    if not any(site.engine == Engine.BULK_GROUP for site in catalog.sites.values()):
        return
    for site, launch, read_awaited, threads, example in query(catalog.db, "checks/unawaited_stores").rows():
        seq, block, warp, lane = example
        event = Event(site, launch, block, warp, lane, seq)
        account = _WRITES_IN_FLIGHT if read_awaited else _ALL_IN_FLIGHT
        account = replace(account, help=worded(account.help, catalog.sites[site].language))
        yield make_finding(catalog, Kind.DATA_RACE, "exit", [event], threads, account, Severity.PEDANTIC)


def _leaked_columns(catalog: Catalog) -> Iterator[Finding]:
    sites = catalog.sites_with(Role.TENSOR_ALLOC, Role.TENSOR_DEALLOC)
    if not sites:
        return
    for site, launch, blocks, example in query(catalog.db, "checks/leaked_columns", sites=sites).rows():
        seq, block, warp, columns = example
        account = Account(
            f"a block exits with {columns} columns of tensor memory allocated",
            "All tensor memory must be deallocated before the kernel exits.",
            "Put tcgen05.dealloc on every path to the exit, after a barrier that follows the last access.",
            Space.TENSOR,
        )
        event = Event(site, launch, block, warp, 0, seq)
        yield make_finding(catalog, Kind.INVALID_ACCESS, "leak", [event], blocks * WARP_SIZE, account)
