"""Serves the CUDA calls of a command and all its child processes, one call at a time."""

import os
import secrets
import selectors
import socket
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

from racetrace_collector.runtime.calls import ENTRIES
from racetrace_collector.runtime.channel import Channel, Command
from racetrace_collector.runtime.errors import CudaError
from racetrace_collector.runtime.libraries import SYMBOLS, VERSION_SHIFT
from racetrace_collector.runtime.registry import base_name
from racetrace_collector.runtime.state import Call, HostThread, Process, Runtime, Stream

_DRIVER_HINT = (
    ". A program that is linked to static cudart, nvcc's default, reaches the driver this way: "
    "rebuild it with `-cudart shared -lineinfo`"
)
_DRIVER_ENTRY_POINTS = ("cuDriverGetVersion", "cuGetProcAddress", "cuGetProcAddress_v2", "cuGetExportTable")
_IDLE_SECONDS = 1.0


class Server:
    def __init__(self, runtime: Runtime) -> None:
        self.name = f"racetrace-{secrets.token_hex(12)}"
        """An address in the abstract namespace, which leaves no file behind."""
        self._runtime = runtime
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("\0" + self.name)
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._processes: dict[tuple[int, str], Process] = {}
        self._connections: Counter[int] = Counter()
        self._thread_numbers = count()

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            if isinstance(key.fileobj, socket.socket):
                key.fileobj.close()
        self._selector.close()

    def serve(self, child: "subprocess.Popen[bytes]") -> None:
        """Returns when the child has ended and no process is connected."""
        ended, alarm = socket.socketpair()

        def watch() -> None:
            with alarm:
                child.wait()

        self._selector.register(ended, selectors.EVENT_READ)
        threading.Thread(target=watch, daemon=True).start()
        while True:
            busy = child.returncode is None or self._connections.total()
            events = self._selector.select(_IDLE_SECONDS if busy else 0)
            if not events and not busy:
                return
            if not events:
                self._runtime.device.checkpoint()
            for key, _ in events:
                if key.fileobj is self._listener:
                    self._accept()
                elif key.fileobj is ended:
                    self._selector.unregister(ended)
                    ended.close()
                else:
                    self._answer(key.data)

    def _accept(self) -> None:
        channel = Channel(self._listener.accept()[0])
        if channel.uid != os.geteuid():
            channel.socket.close()
            return
        process = self._processes.setdefault(_identity(channel.pid), Process(len(self._processes)))
        thread = HostThread(next(self._thread_numbers), channel, process, Stream(next(self._runtime.handles), True))
        self._connections[process.number] += 1
        self._selector.register(channel.socket, selectors.EVENT_READ, thread)

    def _answer(self, thread: HostThread) -> None:
        try:
            function, words = thread.channel.request()
            version, number = divmod(function, 1 << VERSION_SHIFT)
            name = base_name(SYMBOLS[number])
            call = Call(self._runtime, thread, name, name != SYMBOLS[number], version)
            thread.channel.send(Command.RETURN, _dispatch(call, words))
        except ConnectionError:
            self._selector.unregister(thread.channel.socket)
            thread.channel.socket.close()
            self._connections[thread.process.number] -= 1


def _identity(pid: int) -> tuple[int, str]:
    """Tells a process from an earlier one with its pid, and from itself before an exec."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        start_time, code_and_stack = fields[19], fields[23:26]
        return pid, repr((start_time, code_and_stack))
    return pid, ""


def _dispatch(call: Call, words: bytes) -> int:
    try:
        entry = ENTRIES.get(call.name)
        if entry is None:
            hint = _DRIVER_HINT if call.name in _DRIVER_ENTRY_POINTS else ""
            raise call.refuse(f"the program called {call.name}, which is not supported{hint}")
        if entry.needs_device:
            call.check_device()
        return entry.function(call, *entry.decode(words)) or 0
    except CudaError as error:
        call.thread.last_error = error.code
        return error.code
