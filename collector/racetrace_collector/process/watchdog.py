"""Keeps track of the traced processes: tells which were killed, and leaves none behind, however racetrace ends.

As a script it is a watchdog: it waits until racetrace closes its input or dies, and then cleans up. It runs with
the standard library alone.
"""

import os
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

EXIT_MARKER_LIBRARY = "libracetrace_exit_marker.so"
ROLL_VARIABLE = "RACETRACE_ROLL"
"""Names the folder in which exit_marker.c keeps a file for each process that uses CUDA."""


def traced_processes(mark: str) -> list[int]:
    """Those with this entry in their environment, which orphans and daemons keep."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError), open(f"/proc/{name}/environ", "rb") as environment:  # noqa: PTH123
            if mark.encode() in environment.read().split(b"\0"):
                found.append(int(name))
    return found


def is_running(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:  # noqa: PTH123
        return status.read().rpartition(b")")[2].split()[0] != b"Z"
    return False


def killed_processes(roll: str, spared: Callable[[int], bool]) -> list[str]:
    """Strikes the processes that are not `spared` off the roll, and returns a gap for each that was still on it."""
    gaps = []
    for entry in sorted(os.listdir(roll)):  # noqa: PTH208
        pid, _, name = os.fsencode(entry).decode(errors="replace").split(" ", 2)
        if not spared(int(pid)):
            with suppress(FileNotFoundError):  # It has exited since the folder was read.
                os.unlink(f"{roll}/{entry}")  # noqa: PTH108
                gaps.append(f"the child process {name} was killed or crashed, so it may have left kernels out")
    return gaps


def kill_traced(mark: str) -> None:
    killed: set[int] = set()
    while fresh := set(traced_processes(mark)) - killed:  # One may fork while the others are killed.
        for pid in fresh:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= fresh


if __name__ == "__main__":
    sys.stdin.buffer.read()
    kill_traced(sys.argv[1])
    shutil.rmtree(sys.argv[2], ignore_errors=True)
