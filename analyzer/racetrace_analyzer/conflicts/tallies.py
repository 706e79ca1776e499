"""The one scan of every access. On a long run it begins while the collector is still writing the trace."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from racetrace_analyzer.prelude import site_facts_of
from racetrace_analyzer.queries import Database, Relation, from_arrow, query, sql
from racetrace_trace.errors import TraceError
from racetrace_trace.manifest import TableFile, load_manifest
from racetrace_trace.reader import Trace

BATCH_ROWS = 3 << 22
"""Below this, a second connection would cost more than it saves."""
_POLL_SECONDS = 0.25
_NICENESS = 10
_MEMORY_SHARE = 16


class HeadStart:
    """Tallies the first parts of a trace that is being written. Whatever goes wrong here only costs time."""

    def __init__(self, folder: Path, memory: int) -> None:
        self._folder, self._budget = folder, memory // _MEMORY_SHARE
        self._files: tuple[TableFile, ...] = ()
        self._tallies: list[pa.Table] = []
        self._db: Database | None = None

    def done_for(self, trace: Trace) -> tuple[int, list[pa.Table]]:
        """How many of the trace's files are tallied. None are, unless their checksums are still the same."""
        return (len(self._files), self._tallies) if trace.files[: len(self._files)] == self._files else (0, [])

    def next_batch(self) -> Trace | None:
        """The trace up to the end of the next whole batch, once that has been written."""
        manifest = load_manifest(self._folder)
        files: list[TableFile] = []
        wanted = BATCH_ROWS + sum(file.rows for file in self._files if file.table == "accesses")
        for part in manifest.parts:
            files += part
            wanted -= sum(file.rows for file in part if file.table == "accesses")
            if wanted <= 0:
                return Trace(self._folder, manifest, tuple(files), (), memory=self._budget)
        return None

    def add(self, trace: Trace) -> None:
        first, tallies = self.done_for(trace)
        with trace.connect() as self._db, _tally(site_facts_of(self._db).store(), trace, first) as batch:
            self._tallies, self._files = [*tallies, batch.arrow()], trace.files

    @contextmanager
    def following(self) -> Iterator[None]:
        """Advances in the background, if there is a second core."""
        stopped = threading.Event()
        thread = threading.Thread(target=self._follow, args=(stopped,), daemon=True)
        if len(os.sched_getaffinity(0)) > 1:
            thread.start()
        try:
            yield
        finally:
            stopped.set()
            while thread.is_alive():
                with suppress(duckdb.Error):
                    if self._db:
                        self._db.interrupt()
                thread.join(0.01)

    def _follow(self, stopped: threading.Event) -> None:
        with suppress(OSError, MemoryError, duckdb.Error):
            while not stopped.wait(_POLL_SECONDS):
                with suppress(TraceError):  # The collector may not have begun.
                    while not stopped.is_set() and self._has_room() and (batch := self.next_batch()):
                        # On Linux this lowers only this thread and those that it starts, so the executor goes first.
                        os.nice(max(0, _NICENESS - os.nice(0)))
                        self.add(batch)

    def _has_room(self) -> bool:
        return sum(tally.nbytes for tally in self._tallies) < self._budget


@contextmanager
def all_tallies(site_facts: Relation, trace: Trace, head_start: HeadStart | None) -> Iterator[Relation]:
    """Of the whole trace. Only what the head start has left is scanned."""
    first, tallies = head_start.done_for(trace) if head_start else (0, [])
    with _tally(site_facts, trace, first) as later:
        if not tallies:
            yield later
            return
        with from_arrow(later.db, pa.concat_tables(tallies)) as earlier:
            yield sql(later.db, "FROM {later} UNION ALL FROM {earlier}", later=later, earlier=earlier)


@contextmanager
def _tally(site_facts: Relation, trace: Trace, first_file: int) -> Iterator[Relation]:
    db = site_facts.db
    with trace.excerpt(db, first_file):
        yield query(db, "conflicts/tallies", accesses=sql(db, "FROM stored.excerpt"), site_facts=site_facts)
