"""data-race: a register is used while a wgmma still owns it."""

from collections.abc import Iterator
from dataclasses import replace

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.faults import Account, Fault, make_finding
from racetrace_analyzer.findings import Finding, Kind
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


def register_races(catalog: Catalog, faults: list[Fault]) -> Iterator[Finding]:
    for fault in (fault for fault in faults if fault.kind == FaultKind.REGISTER_IN_FLIGHT):
        owner = [replace(fault.event, site=fault.expected)] if fault.expected >= 0 else []
        finding = make_finding(
            catalog,
            Kind.DATA_RACE,
            "register",
            [*owner, fault.event],
            fault.threads,
            _IN_FLIGHT if owner else _UNFENCED,
        )
        yield replace(finding, space="register")
