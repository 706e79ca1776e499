"""Progress bars on the user's terminal."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from racetrace_trace.system.log import logs_to_stderr
from racetrace_trace.system.progress import Progress, no_progress

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_PATIENCE_SECONDS = 0.7


def is_plain(stream: TextIO) -> bool:
    """Under NO_COLOR, Rich would still send the escapes for bold text and for moving the cursor."""
    return bool(os.environ.get("NO_COLOR")) or not stream.isatty()


class _Display:
    """Appears once a piece of work has taken a while, and goes when it is done, before the program prints again."""

    def __init__(self) -> None:
        self._bar: Bar | None = None
        self._since: float | None = None

    def __call__(self, activity: str, done: int, total: int) -> None:
        if done >= total:
            self.close()
            return
        self._since = self._since or time.monotonic()
        # Work of one piece reports nothing until it ends, so it shows at once, without a measure.
        if self._bar is None and (total == 1 or time.monotonic() - self._since > _PATIENCE_SECONDS):
            self._bar = _start_bar()
        if self._bar:
            from racetrace_analyzer.words import printable

            self._bar.update(
                self._bar.task_ids[0],
                description=printable(activity)[:60],
                completed=done,
                total=total if total > 1 else None,
            )

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = self._since = None


def _start_bar() -> "Bar":
    from rich.console import Console
    from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    bar = Bar(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    bar.add_task("", total=None)
    bar.start()
    return bar


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if is_plain(sys.stderr) or logs_to_stderr():
        yield no_progress
        return
    display = _Display()
    try:
        yield display
    finally:
        display.close()
