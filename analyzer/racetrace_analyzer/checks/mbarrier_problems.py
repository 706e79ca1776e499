"""What the checks of mbarriers share: they count each problem by its sites, and word it for the barrier at hand."""

from collections.abc import Iterator
from dataclasses import dataclass

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.execution import event_of
from racetrace_analyzer.checks.faults import Account, make_finding
from racetrace_analyzer.findings import Finding, Kind, Severity
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.places import nearest_buffer
from racetrace_trace.vocabulary import Space


@dataclass(frozen=True)
class Problem:
    """Its words may hold {barrier} and {phase}."""

    detail: str
    """Part of the finding's id."""
    message: str
    why: str
    help: str
    severity: Severity = Severity.ERROR


class Problems:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._found: dict[tuple[Problem, tuple[int, ...]], tuple[tuple[Row, ...], int]] = {}

    def report(self, problem: Problem, *rows: Row) -> None:
        """The last of `rows` has the barrier's address, its phase and the threads to count."""
        key = (problem, tuple(row.site for row in rows))
        example, count = self._found.get(key, (rows, 0))
        self._found[key] = (example, count + rows[-1].mask.bit_count())

    def findings(self) -> Iterator[Finding]:
        for (problem, _), (rows, count) in self._found.items():
            yield finding_of(self._catalog, problem, rows, count)


def finding_of(catalog: Catalog, problem: Problem, rows: tuple[Row, ...], count: int) -> Finding:
    events, last = [event_of(row) for row in rows], rows[-1]
    buffer = nearest_buffer(catalog, events[-1], Space.SHARED, last.target)
    name = f"the mbarrier in {buffer.name}" if buffer else "an mbarrier"
    words = (text.format(barrier=name, phase=last.phase) for text in (problem.message, problem.why, problem.help))
    message, why, advice = words
    account = Account(message, why, advice, Space.SHARED, buffer.place(last.target) if buffer else None)
    return make_finding(catalog, Kind.BARRIER_PHASE, problem.detail, events, count, account, problem.severity)
