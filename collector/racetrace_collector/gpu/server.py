"""Hears the driver calls of a command and all its child processes, one call at a time."""

import os
import selectors
import struct
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count

from racetrace_collector.cuda.names import base_name
from racetrace_collector.cuda.timeline import Thread, Timeline, new_handles
from racetrace_collector.gpu.link import Answer, Driver, DriverError, Link, Moment
from racetrace_collector.gpu.process import Call, Process
from racetrace_collector.gpu.watches import Finish, Watch
from racetrace_collector.process.callers import Callers
from racetrace_collector.process.channel import GRACE_SECONDS, LOST, Command, listen
from racetrace_collector.recording.builder import TraceBuilder
from racetrace_trace.errors import RacetraceError

_POLL_SECONDS = 0.05


@dataclass
class _Client:
    process: Process
    names: dict[int, str] = field(default_factory=dict)
    threads: dict[int, Thread] = field(default_factory=dict)
    finish: Finish | None = None


class Server:
    def __init__(
        self,
        trace: TraceBuilder,
        watches: Mapping[str, Watch],
        refusal: Callable[[int], str],
        checkpoint: Callable[[], None],
    ) -> None:
        """`refusal` explains the code with which a process says that the backend could not attach."""
        self.name, self._listener = listen()
        self._watches, self._refusal = watches, refusal
        self._callers, self._handles = Callers(trace), new_handles()
        self._trace, self._checkpoint = trace, checkpoint
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._processes, self._threads = count(), count()
        self._begun = False

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            (key.data.process.link.socket if key.data else self._listener).close()
        self._selector.close()

    def serve(self, child: "subprocess.Popen[bytes]", others: Callable[[], object]) -> None:
        """Returns when the child has ended, and its `others` have too or have long been quiet."""
        last_heard = time.monotonic()
        while True:
            running = child.poll() is None
            busy = running or len(self._selector.get_map()) > 1 or bool(others())
            events = self._selector.select(_POLL_SECONDS * busy)
            for key, _ in events:
                if key.data:
                    self._answer(key.data)
                else:
                    self._accept()
            if events or running:
                last_heard = time.monotonic()
            elif not busy or time.monotonic() - last_heard > GRACE_SECONDS:
                break
            self._checkpoint()
        if not self._begun:
            self._trace.add_gap("the program did not start CUDA, or the driver did not load the backend")
        self._begin()
        self._callers.write()

    def _begin(self) -> None:
        """Not before a process has attached, so that a refusal costs the user no older trace."""
        if not self._begun:
            self._begun = True
            self._trace.begin()

    def _accept(self) -> None:
        link = Link(self._listener.accept()[0])
        if link.uid == os.geteuid():
            process = Process(Timeline(self._trace, next(self._processes), self._handles), link, self._callers)
            self._selector.register(link.socket, selectors.EVENT_READ, _Client(process))
        else:
            link.socket.close()

    def _answer(self, client: _Client) -> None:
        link, between_calls = client.process.link, client.finish is None
        try:
            moment, words = link.request()
            between_calls = False
            link.send(Command.RETURN, self._hear(client, Moment(moment), *struct.unpack_from("6Q", words)))
        except ConnectionError:
            if not between_calls:
                self._trace.add_gap(LOST)
            self._selector.unregister(link.socket)
            link.socket.close()

    def _hear(self, client: _Client, moment: Moment, *words: int) -> Answer:
        function, name, parameters, result, context, thread = words
        if moment == Moment.REFUSED:
            raise RacetraceError(self._refusal(result))
        self._begin()
        link, timeline = client.process.link, client.process.timeline
        if function not in client.names:
            client.names[function] = link.read_string(name)
        if thread not in client.threads:
            client.threads[thread] = Thread(next(self._threads), timeline, timeline.new_stream(blocking=True))
        symbol = base_name(client.names[function])
        per_thread = symbol != client.names[function]
        call = Call(client.threads[thread], symbol, per_thread, client.process, Driver(link, context))
        watch = self._watches.get(symbol)
        try:
            if client.finish:
                if moment == Moment.ENTER or watch is None or watch.moment != Moment.ENTER:
                    return Answer.HOLD  # The driver called itself.
                finish, client.finish = client.finish, None
                finish(result == 0)
            elif watch is None or watch.moment != moment:
                return Answer.MUTE
            elif result == 0:
                client.finish = watch.run(call, parameters)
        except DriverError as error:
            call.gap(f"a call of {symbol} was not traced: {error}")
        return Answer.HOLD if client.finish else Answer.GO_ON
