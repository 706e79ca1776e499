"""Leaves no traced process behind, however racetrace ends.

As a script it is a watchdog: it waits until racetrace closes its input or dies, and then cleans up. It runs with
the standard library alone.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress


def traced_processes(mark: str) -> list[int]:
    """Those with this entry in their environment, which orphans and daemons keep."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError), open(f"/proc/{name}/environ", "rb") as environment:  # noqa: PTH123
            if mark.encode() in environment.read().split(b"\0"):
                found.append(int(name))
    return found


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
