"""The open trace, as every pane sees it."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow.parquet as pq

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.explanations.event_reader import EventReader
from racetrace_analyzer.findings import Report
from racetrace_analyzer.policy.settings import Policy
from racetrace_analyzer.sql.session import Session, open_session
from racetrace_trace.reader import Trace
from racetrace_tui.background import Background


class Workspace:
    def __init__(self, trace: Trace, report: Report, policy: Policy) -> None:
        self.trace, self.found, self.policy = trace, report, policy
        self.views = Background(self._reader, lambda reader: reader.catalog.db.interrupt())
        self.sql = Background(lambda: open_session(trace, lambda: report), Session.cancel)
        """The user's queries have a connection of their own: they may run long, and may redefine a view."""
        self.sources: dict[str, str] = {}
        """The trace's own copies. They are read without DuckDB, as the first screen waits for them."""
        for part in (file for file in trace.files if file.table == "sources"):
            with part.path(trace.folder).open("rb") as file:  # PyArrow would refuse a name that is not UTF-8.
                table = pq.ParquetFile(file).read()
            self.sources.update(zip(table["file"].to_pylist(), table["text"].to_pylist(), strict=True))

    @property
    def report(self) -> Report:
        return self.policy.apply(self.found)

    def close(self) -> None:
        self.views.close()
        self.sql.close()

    @contextmanager
    def _reader(self) -> Iterator[EventReader]:
        with self.trace.connect() as db:
            yield EventReader(Catalog(db))
