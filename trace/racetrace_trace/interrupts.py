"""Ctrl-C and SIGTERM: they wait for a step that must not be torn, and they stop a query that would not notice."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_stoppers: list[Callable[[], None]] = []


@contextmanager
def interrupts_held() -> Iterator[list[int]]:
    """Yields the signals that are waiting, so that a long step can end early. Only the main thread gets any."""
    waiting: list[int] = []
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    try:
        for number in handlers:
            signal.signal(number, lambda received, _: waiting.append(received))
        yield waiting
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in waiting:
            signal.raise_signal(received)


@contextmanager
def stopped_by_interrupts(stop: Callable[[], None]) -> Iterator[None]:
    """`stop` ends native work that Python's signal handlers would have to wait for. It is also called at the end."""
    _stoppers.append(stop)
    try:
        yield
    finally:
        _stoppers.remove(stop)
        with suppress(Exception):  # What it belongs to may have been closed.
            stop()


def watch_for_interrupts() -> None:
    """It takes the process's one wake-up descriptor, so a command may call it and a library may not."""
    reader, writer = os.pipe()

    def watch() -> None:
        while received := os.read(reader, 1):
            for stop in list(_stoppers) if received[0] in _SIGNALS else ():
                with suppress(Exception):
                    stop()

    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=watch, daemon=True).start()


def pass_on_interrupt(error: BaseException) -> None:
    """DuckDB and other native modules turn an interrupt into an error of their own. This raises it again."""
    cause: BaseException | None = error
    while cause := cause and (cause.__cause__ or cause.__context__):
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause from None
    if isinstance(error, RuntimeError) and str(error) == "Query interrupted":
        raise KeyboardInterrupt from None
