from pathlib import Path
from typing import Annotated

import typer

from racetrace.commands import options as o
from racetrace.terminal import progress_bar
from racetrace_collector.options import Options


@o.with_groups(options=o.collecting)
def command(
    *,
    program: o.Program,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="TRACE", help="The trace folder to write.")],
    arguments: o.Arguments = None,
    options: Options,
) -> None:
    """Run a program and write its trace.

    The program's input, output and exit status pass through. Options come before PROGRAM.
    """
    from racetrace_analyzer.words import printable
    from racetrace_collector.collect import collect
    from racetrace_trace.manifest import load_manifest

    o.note_misplaced(program, arguments or [])
    with progress_bar() as progress:
        status = collect(program, arguments or [], output, options, progress)
    for gap in load_manifest(output).gaps:
        typer.echo(f"racetrace: incomplete: {printable(gap)}", err=True)
    raise typer.Exit(status)
