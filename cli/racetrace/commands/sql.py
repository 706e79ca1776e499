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
        str | None, typer.Argument(metavar="QUERY", help="DuckDB SQL. [default: standard input, or a prompt]")
    ] = None,
    form: Annotated[RowFormat, typer.Option("--format", help="The form of the result.")] = RowFormat.TABLE,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="Read the query from a file.")
    ] = None,
) -> None:
    """Query a trace with SQL.

    The main views are launches, sites, allocations, accesses, lane_accesses, syncs and findings.
    With no query on a terminal it opens a prompt, where .schema and .recipes show what there is.
    """
    from racetrace.prompt import Prompt
    from racetrace.rows import print_rows
    from racetrace_analyzer.findings import Report
    from racetrace_analyzer.results import report_for
    from racetrace_analyzer.sql.session import open_session
    from racetrace_trace.reader import open_trace
    from racetrace_trace.system.text import decode_text, read_text

    def report() -> Report:
        with progress_bar() as progress:
            return report_for(opened, progress)

    opened = open_trace(trace)
    if file and query is not None:
        raise QueryError("give the query as an argument or with --file, not both")
    if file:
        query = read_text(file)
    elif query == "-" or (query is None and not sys.stdin.isatty()):
        query = decode_text(sys.stdin.buffer.read(), "standard input")
    with open_session(opened, report) as session:
        if query is None:
            Prompt(session, form).run()
        else:
            print_rows(session.query(query), form, sys.stdout)
