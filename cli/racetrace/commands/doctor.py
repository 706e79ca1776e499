from pathlib import Path
from typing import Annotated

import typer

from racetrace.commands import options as o
from racetrace_collector.options import Build, Options, SingleLaunch
from racetrace_trace.errors import RacetraceError

_RACY_KERNEL = """.version 8.0
.target sm_80
.address_size 64
.entry race() { .shared .u32 word; .reg .u32 %t; mov.u32 %t, %tid.x; st.shared.u32 [word], %t; }
"""


@o.with_groups(build=o.build)
def command(
    *,
    program: Annotated[
        str | None, typer.Argument(metavar="PROGRAM", help="A program to look at. It is not run.")
    ] = None,
    arch: o.Arch = None,
    build: Build,
) -> None:
    """Say what works on this machine, and how to mend the rest.

    Exits with 1 if it finds a problem, and otherwise with 0.
    """
    from racetrace_analyzer.words import printable
    from racetrace_collector.diagnosis import Health, attempt, check_hardware, check_machine, check_program

    own = list(check_program(program, Options(arch=arch, build=build))) if program else []
    checks = [*check_machine(), attempt("--backend cpu", _self_test), *check_hardware(), *own]
    for check in checks:
        words = printable(check.words).replace("\n", "\n" + " " * 26)
        print(f"{check.health:9}{check.subject:17}{words}")
    raise typer.Exit(any(check.health == Health.PROBLEM for check in checks))


def _self_test() -> str:
    from racetrace_analyzer.checks.analysis import analyze
    from racetrace_collector.collect import collect
    from racetrace_trace.reader import open_trace
    from racetrace_trace.system.scratch import scratch_folder

    with scratch_folder() as scratch:
        kernel, trace = Path(scratch, "race.ptx"), Path(scratch, "trace")
        kernel.write_text(_RACY_KERNEL)
        collect(str(kernel), [], trace, Options(launch=SingleLaunch(grid="1", block="2")))
        if analyze(open_trace(trace)).exit_code != 1:
            raise RacetraceError("the race in a test kernel was not found. This is a bug in racetrace.")
    return "it ran a test kernel and found its race"
