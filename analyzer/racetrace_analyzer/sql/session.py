"""A user's SQL on a trace and its findings. A query can read the trace, and can reach no other file."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
from duckdb import StatementType

from racetrace_analyzer.findings import Report
from racetrace_analyzer.queries import Database
from racetrace_analyzer.sql.findings_views import add_findings, findings_columns
from racetrace_analyzer.sql.recipes import define_recipes
from racetrace_trace.errors import QueryError
from racetrace_trace.reader import Trace
from racetrace_trace.system.interrupts import pass_on_interrupt

_BATCH_ROWS = 4096
_NEEDS_FINDINGS = re.compile(r"finding|\bshow\b|information_schema|duckdb_", re.IGNORECASE)
_TOKEN = re.compile(rb"\w+|.")
_SESSION_ONLY = (StatementType.CREATE, StatementType.SET)
_HARMLESS = (StatementType.SELECT, *_SESSION_ONLY)
_WRAPPERS = (StatementType.EXPLAIN, StatementType.MULTI)
"""These run another statement. DuckDB makes a MULTI of any that holds a PIVOT."""
_WRAPPING = ("EXPLAIN", "ANALYZE", "FORMAT", "JSON", "TEXT", "(", ",", ")")
_READING = ("SELECT", "FROM", "WITH", "PIVOT", "CREATE")


class Cancelled(QueryError):
    """The user stopped the query."""


@dataclass(frozen=True)
class Result:
    columns: tuple[str, ...]
    rows: Iterator[tuple[object, ...]]
    """Fetched as they are asked for, until the session's next query."""


class Session:
    def __init__(self, db: Database, report: Callable[[], Report]) -> None:
        self._db, self._report = db, report
        self._has_findings = False

    def query(self, text: str) -> Result:
        """The result of the last statement. The trace is analyzed first only if the query may need its findings."""
        text = text.encode(errors="replace").decode()
        if "\0" in text:
            raise QueryError("the query holds a NUL character, so it is not SQL text")
        with self._translated_errors():
            statements = self._db.extract_statements(text)
            if not statements:
                raise QueryError("the query is empty")
            for statement in statements:
                _check_read_only(statement)
            if not self._has_findings and _NEEDS_FINDINGS.search(text):
                add_findings(self._db, self._report())
                self._has_findings = True
            define_recipes(self._db, text)
            self._db.execute(text)
            columns = _distinct([column[0] for column in self._db.description or ()])
            if statements[-1].type in _SESSION_ONLY:
                return Result((), iter(()))
            return Result(columns, self._rows(self._db.fetchmany(1)))

    def cancel(self) -> None:
        """Stops the running query. Any thread may call it."""
        self._db.interrupt()

    def schema(self) -> dict[str, list[tuple[str, str]]]:
        """Each view's columns and their types. It does not start an analysis."""
        found: dict[str, list[tuple[str, str]]] = {}
        with self._db.cursor() as db:
            query = "SELECT table_name, column_name, data_type FROM duckdb_columns WHERE schema_name = 'main'"
            for view, column, kind in db.sql(f"{query} ORDER BY table_name, column_index").fetchall():
                found.setdefault(view, []).append((column, kind))
            found["findings"] = found["all_findings"] = findings_columns(db)
        return dict(sorted(found.items()))

    def _rows(self, batch: list[tuple[object, ...]]) -> Iterator[tuple[object, ...]]:
        while batch:
            yield from batch
            with self._translated_errors():
                batch = self._db.fetchmany(_BATCH_ROWS)

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.InterruptException:
            raise Cancelled("the query was cancelled") from None
        except duckdb.PermissionException as error:
            raise QueryError(f"a query can read the trace and nothing else. {str(error).strip()}") from error
        except duckdb.Error as error:
            raise QueryError(str(error).strip()) from error
        except RuntimeError as error:
            self.cancel()
            pass_on_interrupt(error)
            raise


@contextmanager
def open_session(trace: Trace, report: Callable[[], Report]) -> Iterator[Session]:
    with trace.connect(confined=True) as db:
        db.execute(
            "SET python_enable_replacements = false; SET autoload_known_extensions = false; "
            "SET lock_configuration = true"
        )
        yield Session(db, report)


def tokens(text: str) -> list[str]:
    """The start of each token but comments, in capitals: a word, or else one character."""
    data = text.encode()
    starts = (start for start, kind in duckdb.tokenize(text) if kind != duckdb.token_type.comment)
    return [match[0].decode(errors="replace").upper() for start in starts if (match := _TOKEN.match(data, start))]


def _check_read_only(statement: duckdb.Statement) -> None:
    """DuckDB lets a session write to the files that it may read, so statements that write are refused here."""
    if statement.type not in _HARMLESS:
        verb = next((token for token in tokens(statement.query) if token not in _WRAPPING), "")
        if statement.type not in _WRAPPERS or verb not in _READING:
            advice = " To keep a result, redirect the output of --format csv or json." if verb == "COPY" else ""
            raise QueryError(f"a trace is read-only, so {verb} statements are not allowed.{advice}")


def _distinct(names: list[str]) -> tuple[str, ...]:
    """A join may repeat a name, and a JSON object would lose one of the two."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return tuple(found)
