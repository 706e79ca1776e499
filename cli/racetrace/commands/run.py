import sys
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
    memory_limit: o.MemoryLimit = o.DEFAULT_MEMORY_LIMIT,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="TRACE", help="Keep the trace in this folder.")
    ] = None,
    force: o.Force = False,
    backend: o.BackendName = Backend.CPU,
    arch: o.Arch = None,
    defines: o.Defines = None,
    includes: o.Includes = None,
    nvcc_flags: o.NvccFlags = None,
    python: o.Python = None,
    entry: o.Entry = None,
    grid: o.Grid = None,
    block: o.Block = None,
    cluster: o.Cluster = None,
    shared: o.Shared = None,
    max_steps: o.MaxSteps = DEFAULT_MAX_STEPS,
    kernels: o.Kernels = None,
    excluded: o.Excluded = None,
    launch_skip: o.LaunchSkip = 0,
    launch_count: o.LaunchCount = None,
    only_blocks: o.OnlyBlocks = None,
    seed: o.Seed = 0,
    schedules: Annotated[
        int,
        typer.Option("--schedules", metavar="N", min=1, help="Run N times, from --seed up, and merge the findings."),
    ] = 1,
) -> None:
    """Run a program and report its races.

    The report goes to standard error, so that the program keeps standard output. Options come before PROGRAM.
    """
    from racetrace.reporting import Reporting
    from racetrace.schedules import check_schedules

    reporting = Reporting.from_options(context.params, inputs=[program, *(arguments or [])])
    options, memory = o.collector_options(context), o.memory_limit(memory_limit)
    with progress_bar() as progress:
        reports = check_schedules(program, arguments or [], output, options, schedules, memory, progress)
    raise typer.Exit(reporting.deliver(reports, sys.stderr))
