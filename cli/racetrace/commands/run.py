import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from racetrace.commands import options as o
from racetrace.terminal import ReportFormat, print_report, progress_bar
from racetrace_collector.options import DEFAULT_MAX_STEPS, Backend
from racetrace_trace.errors import RacetraceError


def command(
    context: typer.Context,
    program: o.Program,
    arguments: o.Arguments = None,
    form: o.Format = ReportFormat.TEXT,
    pedantic: o.Pedantic = False,
    report_file: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Write the report here, not to standard error.")
    ] = None,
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
    from racetrace_analyzer.analysis import analyze
    from racetrace_collector.collect import collect
    from racetrace_trace.reader import open_trace

    if report_file:
        _check_report_file(report_file, [program, *(arguments or [])])
    with tempfile.TemporaryDirectory(prefix="racetrace-") as scratch, progress_bar() as progress:
        folder = output or Path(scratch)
        collect(program, arguments or [], folder, o.collector_options(context), progress)
        report = analyze(open_trace(folder), progress)
    if report_file:
        with report_file.open("w", encoding="utf-8") as stream:
            print_report(report, form, pedantic, stream)
    else:
        print_report(report, form, pedantic, sys.stderr)
    raise typer.Exit(report.exit_code)


def _check_report_file(path: Path, command: list[str]) -> None:
    """A mistake here should not cost the user a long run, or a source file."""
    if path.is_dir() or not path.parent.is_dir():
        raise RacetraceError(f"--report {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
    if path.suffix.lower() in (".cu", ".cuh", ".ptx") or (path.is_file() and str(path) in command):
        raise RacetraceError(f"--report {path} would overwrite the program or its input")
