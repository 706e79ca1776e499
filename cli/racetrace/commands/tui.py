import sys
from pathlib import Path

from racetrace.commands import options as o
from racetrace.terminal import progress_bar
from racetrace_trace.errors import RacetraceError
from racetrace_trace.system.log import log_held


def command(
    trace: o.TraceFolder,
    pedantic: o.Pedantic = None,
    suppressions: o.Suppressions = None,
    baseline: o.Baseline = None,
) -> None:
    """Explore a trace's findings in the terminal.

    Its tabs show their source, a timeline, a memory map, barriers and SQL.
    """
    from racetrace_analyzer.policy.settings import load_policy
    from racetrace_analyzer.results import report_for
    from racetrace_trace.reader import open_trace

    opened, policy = open_trace(trace), load_policy(Path.cwd(), None, pedantic, suppressions, baseline)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise RacetraceError("tui needs a terminal. `racetrace analyze` prints the same findings.")
    with progress_bar() as progress:
        report = report_for(opened, progress)

    from racetrace_tui.app import RacetraceApp
    from racetrace_tui.workspace import Workspace

    app = RacetraceApp(Workspace(opened, report, policy))
    with log_held():
        app.run()
    if app.return_code:
        raise RacetraceError("the terminal UI failed, which is a bug in racetrace")
