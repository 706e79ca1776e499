import sys
from pathlib import Path
from typing import Annotated

import typer

from racetrace.commands import options as o
from racetrace.rows import RowFormat
from racetrace.terminal import progress_bar
from racetrace_trace.errors import QueryError


def command(
    trace: o.TraceFolder,
    query: Annotated[
        str | None, typer.Argument(metavar="[QUERY]", help="DuckDB SQL. [default: standard input]")
    ] = None,
    form: Annotated[RowFormat, typer.Option("--format", help="The form of the result.")] = RowFormat.TABLE,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="Read the query from a file.")
    ] = None,
) -> None:
    """Query a trace with SQL.

    The main views are launches, sites, allocations, accesses, lane_accesses, syncs and findings.
    """
    from racetrace.rows import print_rows
    from racetrace_analyzer.session import Session
    from racetrace_trace.reader import open_trace

    opened = open_trace(trace)
    if file and query is not None:
        raise QueryError("give the query as an argument or with --file, not both")
    if query is None and not file and sys.stdin.isatty():
        raise QueryError("no query was given. Try: racetrace sql TRACE 'SHOW TABLES'")
    if query is None:
        query = (file.read_bytes() if file else sys.stdin.buffer.read()).decode("utf-8-sig", errors="replace")
    with opened.connect() as db, progress_bar() as progress, Session(opened, db, progress).query(query) as result:
        print_rows(result, form, sys.stdout)
