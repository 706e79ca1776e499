"""A user's SQL on a trace and its findings."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from racetrace_analyzer.queries import Database
from racetrace_analyzer.reports.table import add_findings
from racetrace_analyzer.results import report_for
from racetrace_trace.errors import QueryError
from racetrace_trace.progress import Progress
from racetrace_trace.reader import Trace

_BATCH_ROWS = 4096
_NEEDS_FINDINGS = re.compile(r"findings|\bshow\b|information_schema|duckdb_", re.IGNORECASE)


@dataclass(frozen=True)
class Result:
    columns: tuple[str, ...]
    rows: Iterator[tuple[object, ...]]


class Session:
    def __init__(self, trace: Trace, db: Database, progress: Progress) -> None:
        self._trace, self._db, self._progress = trace, db, progress
        self._has_findings = False

    @contextmanager
    def query(self, text: str) -> Iterator[Result]:
        """The result of the last statement. The trace is analyzed first only if the query may need its findings."""
        if not self._has_findings and _NEEDS_FINDINGS.search(text):
            add_findings(self._db, report_for(self._trace, self._progress))
            self._has_findings = True
        try:
            if not self._db.extract_statements(text):
                raise QueryError("the query is empty")
            self._db.execute(text)
            yield Result(
                _distinct([column[0] for column in self._db.description or ()]), self._rows(self._db.fetchmany(1))
            )
        except duckdb.Error as error:
            raise QueryError(str(error).strip()) from error

    def _rows(self, batch: list[tuple[object, ...]]) -> Iterator[tuple[object, ...]]:
        while batch:
            yield from batch
            batch = self._db.fetchmany(_BATCH_ROWS)


def _distinct(names: list[str]) -> tuple[str, ...]:
    """A join may repeat a name, and a JSON object would lose one of the two."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return tuple(found)
