"""Runs queries on a thread of their own, so that the screen never waits for one."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from typing import Generic, TypeVar

_Resource = TypeVar("_Resource")
_Result = TypeVar("_Result")
_RETRY_SECONDS = 0.05


class Background(Generic[_Resource]):
    """One connection, opened when it is first needed, and one job on it at a time."""

    def __init__(
        self, connect: Callable[[], AbstractContextManager[_Resource]], interrupt: Callable[[_Resource], object]
    ) -> None:
        self._connect, self._interrupt = connect, interrupt
        self._thread, self._stack, self._lock = ThreadPoolExecutor(1), ExitStack(), threading.Lock()
        self._resource: _Resource | None = None
        self._running: object = None

    async def call(self, job: Callable[[_Resource], _Result]) -> _Result:
        """Cancelling the caller stops the query too."""
        future = self._thread.submit(self._run, job)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            threading.Thread(target=self._stop, args=(future, job), daemon=True).start()
            raise

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        while self._running:
            self._stop_now(self._running)
            time.sleep(_RETRY_SECONDS)
        self._thread.shutdown()
        self._stack.close()

    def _run(self, job: Callable[[_Resource], _Result]) -> _Result:
        self._running = job
        try:
            if self._resource is None:
                self._resource = self._stack.enter_context(self._connect())
            return job(self._resource)
        finally:
            with self._lock:
                self._running = None

    def _stop(self, future: Future[_Result], job: object) -> None:
        """DuckDB forgets an interrupt that falls between two statements, so it is repeated."""
        while not future.done():
            self._stop_now(job)
            wait([future], _RETRY_SECONDS)

    def _stop_now(self, job: object) -> None:
        with self._lock:
            if self._running is job and self._resource is not None:
                self._interrupt(self._resource)
