"""assert-failed: a device assertion or a trap fired."""

from collections.abc import Iterator

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Account, Fault, one_for_each_line
from racetrace_analyzer.findings import Finding, Kind
from racetrace_trace.vocabulary import FaultKind


def failed_assertions(catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    failed = (fault for fault in faults if fault.kind in (FaultKind.ASSERT, FaultKind.TRAP))
    return one_for_each_line(catalog, Kind.ASSERT_FAILED, failed, _describe)


def _describe(fault: Fault) -> Account:
    message = "the kernel trapped" if fault.kind == FaultKind.TRAP else f"assertion `{fault.message}` failed"
    return Account(
        message, "The thread stopped here, and the launch failed.", "What it would have done next is not checked."
    )
