from typing import Annotated

import typer

from racetrace_collector.options import DEFAULT_ARCH


def command(
    words: Annotated[list[str], typer.Argument(metavar="COMMAND", help="Such as make, or cmake --build build.")],
    arch: Annotated[str, typer.Option("--arch", metavar="ARCH", help="What -arch=native stands for.")] = DEFAULT_ARCH,
) -> None:
    """Run a build, unmodified, so that its programs can be traced.

    They get PTX, line information and the shared CUDA runtime. The command's exit status passes through.
    """
    from racetrace_collector.frontends.build import run_build

    built = run_build(words, arch)
    if not built.status and not built.ran_nvcc:
        typer.echo(
            "racetrace: note: this did not run nvcc. What was built without `racetrace build` has to be cleaned first.",
            err=True,
        )
    raise typer.Exit(built.status)
