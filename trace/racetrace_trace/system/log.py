"""The debug log. RACETRACE_LOG names a level, for standard error, or else a file."""

import logging
import os
import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from io import StringIO
from typing import TextIO

from racetrace_trace.errors import RacetraceError

log = logging.getLogger("racetrace")

_OFF = ("", "0", "OFF", "FALSE", "NO")
_LEVELS = logging.getLevelNamesMapping() | dict.fromkeys(("1", "ON", "TRUE", "YES", "TRACE"), logging.DEBUG)
_FORMAT = "%(asctime)s racetrace[%(process)d] %(module)s: %(message)s"


class _Handler(logging.StreamHandler[TextIO]):
    def format(self, record: logging.LogRecord) -> str:
        """A record is one line, and a name from the user's program cannot drive the terminal."""
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        log.removeHandler(self)
        print(f"racetrace: note: the log ends here: {sys.exception()}", file=sys.stderr)


def _setting() -> str:
    return os.environ.get("RACETRACE_LOG", "")


def logs_to_stderr() -> bool:
    return _setting().upper() in _LEVELS


@cache
def start_log() -> _Handler | None:
    """Without RACETRACE_LOG, the records are left to whatever logging the program has set up."""
    if _setting().upper() in _OFF:
        return None
    # The descriptor outlasts `sys.stderr`, which pytest and Textual replace.
    target = 2 if logs_to_stderr() else os.path.expanduser(_setting())  # noqa: PTH111
    try:
        stream = open(target, "a", encoding="utf-8", closefd=target != 2)  # noqa: SIM115
    except OSError as error:
        raise RacetraceError(
            f"cannot write the log {target}: {error.strerror}. RACETRACE_LOG is a file, or a level such as debug."
        ) from None
    handler = _Handler(stream)
    handler.setFormatter(logging.Formatter(_FORMAT))
    log.addHandler(handler)
    log.setLevel(_LEVELS.get(_setting().upper(), logging.DEBUG))
    log.propagate = False
    return handler


@contextmanager
def log_held() -> Iterator[None]:
    """While something else draws on the terminal, records for it wait."""
    handler = start_log()
    if handler is None or not handler.stream.isatty():
        yield
        return
    terminal, waiting = handler.stream, StringIO()
    handler.setStream(waiting)
    try:
        yield
    finally:
        handler.setStream(terminal)
        print(waiting.getvalue(), end="", file=terminal, flush=True)


def log_command(command: Iterable[object]) -> None:
    log.info("starting %s", shlex.join(map(str, command)), stacklevel=2)


@contextmanager
def timed(stage: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    log.info("%s took %.3f s", stage, time.monotonic() - started, stacklevel=3)
