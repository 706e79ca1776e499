"""data-race: a register is used while a wgmma still owns it."""

from collections.abc import Iterator
from dataclasses import replace

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Account, Fault, make_finding
from racetrace_analyzer.findings import Finding, Kind, Severity
from racetrace_trace.vocabulary import FaultKind

_UNFENCED = Account(
    "a wgmma races with earlier writes to its registers",
    "No wgmma.fence precedes the warp's first wgmma.",
    "Put wgmma.fence before it.",
)
_IN_FLIGHT = Account(
    "a register is used while a wgmma is still in flight",
    "The wgmma owns its accumulator and its A registers until a wgmma.wait_group covers its group.",
    "Put wgmma.commit_group and wgmma.wait_group between the two, with a count that leaves this wgmma complete.",
)
_NOT_FENCED_AGAIN = Account(
    "no wgmma.fence lies between a write to a register and the wgmma that uses it",
    "Only wgmma.fence orders a register's other accesses before a wgmma. ptxas notices, and adds one itself.",
    "To meet the letter of the ISA, put wgmma.fence before it.",
)
_FIRST_FENCE, _LATER_FENCE = -1, -2
"""In place of a wgmma's site."""


def register_races(catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    for fault in (fault for fault in faults if fault.kind == FaultKind.REGISTER_IN_FLIGHT):
        events, account, severity = [fault.event], _UNFENCED, Severity.ERROR
        if fault.expected == _LATER_FENCE:
            account, severity = _NOT_FENCED_AGAIN, Severity.PEDANTIC
        elif fault.expected != _FIRST_FENCE:
            events, account = [replace(fault.event, site=fault.expected), fault.event], _IN_FLIGHT
        finding = make_finding(catalog, Kind.DATA_RACE, "register", events, fault.threads, account, severity)
        yield replace(finding, space="register")
