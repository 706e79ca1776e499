import sys

from racetrace.commands import options as o
from racetrace.terminal import progress_bar
from racetrace_trace.errors import RacetraceError


def command(trace: o.TraceFolder) -> None:
    """Browse a trace's findings beside their source."""
    from racetrace_analyzer.results import report_for
    from racetrace_trace.reader import open_trace
    from racetrace_tui.app import FindingsApp

    opened = open_trace(trace)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise RacetraceError("tui needs a terminal. `racetrace analyze` prints the same findings.")
    with progress_bar() as progress:
        report = report_for(opened, progress)
    FindingsApp(opened, report).run()
