"""What an analysis found. Every report, the SQL view and the terminal UI read this one model."""

from dataclasses import dataclass
from enum import StrEnum

Dim3 = tuple[int, int, int]


class Kind(StrEnum):
    DATA_RACE = "data-race"
    BARRIER_PHASE = "barrier-phase"
    BARRIER_DIVERGENCE = "barrier-divergence"
    DEADLOCK = "deadlock"
    INVALID_ACCESS = "invalid-access"
    ASSERT_FAILED = "assert-failed"


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    PEDANTIC = "pedantic"

    @property
    def rank(self) -> int:
        """Lower is worse."""
        return list(Severity).index(self)


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Side:
    """One source line of a finding, with an example of a thread that ran it."""

    file: str
    line: int
    op: str
    block: Dim3
    thread: Dim3
    stack: tuple[Frame, ...]
    source: str | None
    opcode: str
    launch: int
    site: int
    seq: int


@dataclass(frozen=True)
class Place:
    """Where in memory the example happened."""

    name: str
    offset: int
    address: int


@dataclass(frozen=True)
class Finding:
    id: str
    kind: Kind
    severity: Severity
    kernel: str
    space: str | None
    count: int
    """Racing pairs of accesses, or threads."""
    count_exact: bool
    message: str
    sites: tuple[Side, ...]
    place: Place | None
    why: str
    help: str


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]
    """Worst first, pedantic ones included."""
    gaps: tuple[str, ...]
    unchecked: tuple[str, ...]
    launches: int
    accesses: int

    @property
    def complete(self) -> bool:
        return not self.gaps

    def listed(self, pedantic: bool) -> tuple[Finding, ...]:
        return tuple(f for f in self.findings if pedantic or f.severity != Severity.PEDANTIC)

    def total(self, severity: Severity) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    @property
    def exit_code(self) -> int:
        return 1 if self.listed(pedantic=False) else 0 if self.complete else 3
