from pathlib import Path
from typing import Annotated

import typer

from racetrace.commands import options as o
from racetrace.terminal import progress_bar
from racetrace_collector.options import DEFAULT_MAX_STEPS, Backend


def command(
    context: typer.Context,
    program: o.Program,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="TRACE", help="The trace folder to write.")],
    arguments: o.Arguments = None,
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
) -> None:
    """Run a program and write its trace.

    The program's input, output and exit status pass through. Options come before PROGRAM.
    """
    from racetrace_analyzer.reports.words import printable
    from racetrace_collector.collect import collect
    from racetrace_trace.manifest import load_manifest

    with progress_bar() as progress:
        status = collect(program, arguments or [], output, o.collector_options(context), progress)
    for gap in load_manifest(output).gaps:
        typer.echo(f"racetrace: incomplete: {printable(gap)}", err=True)
    raise typer.Exit(status)
