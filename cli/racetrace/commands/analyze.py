import sys

import typer

from racetrace.commands import options as o
from racetrace.terminal import ReportFormat, print_report, progress_bar


def command(trace: o.TraceFolder, form: o.Format = ReportFormat.TEXT, pedantic: o.Pedantic = False) -> None:
    """Report the races in a trace."""
    from racetrace_analyzer.results import report_for
    from racetrace_trace.reader import open_trace

    with progress_bar() as progress:
        report = report_for(open_trace(trace), progress)
    print_report(report, form, pedantic, sys.stdout)
    raise typer.Exit(report.exit_code)
