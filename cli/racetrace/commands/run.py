import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from racetrace.commands import options as o
from racetrace.terminal import ReportFormat, progress_bar
from racetrace_collector.options import DEFAULT_MAX_STEPS, Backend


def command(
    context: typer.Context,
    program: o.Program,
    arguments: o.Arguments = None,
    form: o.Format = ReportFormat.TEXT,
    pedantic: o.Pedantic = None,
    fail_on: o.FailOnLevel = None,
    suppressions: o.Suppressions = None,
    baseline: o.Baseline = None,
    report_file: o.ReportFile = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="TRACE", help="Keep the trace in this folder.")
    ] = None,
    force: o.Force = False,
    backend: o.BackendName = Backend.CPU,
    arch: o.Arch = None,
    defines: o.Defines = None,
    includes: o.Includes = None,
    nvcc_flags: o.NvccFlags = None,
    entry: o.Entry = None,
    grid: o.Grid = None,
    block: o.Block = None,
    cluster: o.Cluster = None,
    shared: o.Shared = None,
    max_steps: o.MaxSteps = DEFAULT_MAX_STEPS,
) -> None:
    """Run a program and report its races.

    The report goes to standard error, so that the program keeps standard output. Options come before PROGRAM.
    """
    from racetrace.reporting import Reporting
    from racetrace_analyzer.results import examine, report_for
    from racetrace_collector.collect import collect
    from racetrace_trace.reader import open_trace

    reporting = Reporting.from_options(context.params, inputs=[program, *(arguments or [])])
    with tempfile.TemporaryDirectory(prefix="racetrace-") as scratch, progress_bar() as progress:
        folder = output or Path(scratch)
        collect(program, arguments or [], folder, o.collector_options(context), progress)
        # The report on a trace that is kept is cached, so that `tui` and `sql` start at once.
        report = (report_for if output else examine)(open_trace(folder), progress)
    raise typer.Exit(reporting.deliver([report], sys.stderr))
