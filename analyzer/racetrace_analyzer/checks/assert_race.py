"""assert-race: another thread's faulting access is not ordered after a failed assertion.

A thread that asserts stops for good, so nothing that is ordered after its assertion ever runs. Any access that does
fault in the same launch, before the assertion or after it, therefore races with it.
"""

from collections.abc import Iterator
from dataclasses import replace

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Fault, make_finding
from racetrace_analyzer.checks.invalid_access import describe_access, hides_assertion
from racetrace_analyzer.findings import Finding, Kind
from racetrace_trace.vocabulary import FaultKind


def assert_races(catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    for assertion in (fault for fault in faults if fault.kind == FaultKind.ASSERT):
        for access in (fault for fault in faults if hides_assertion(fault, assertion)):
            account = describe_access(catalog, access)
            account = replace(
                account,
                message=f"another thread's {account.message} can hide the assertion `{assertion.message}`",
                why=f"{account.why} Nothing makes that access wait for the thread that asserts. If it faults first, "
                "the launch ends with a memory error and the assertion's message is lost.",
                help="Put a barrier between the assertion and the access, where every thread of the block reaches it: "
                "under a condition that differs between threads it would hang.",
            )
            yield make_finding(catalog, Kind.ASSERT_RACE, "", [assertion.event, access.event], access.threads, account)
