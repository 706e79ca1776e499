"""What the runtime remembers of the traced processes, and what one API call works with."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from racetrace_collector.executor.device import Architecture, Device
from racetrace_collector.executor.image import Image
from racetrace_collector.executor.memory import HOST_VISIBLE_BYTES, HOST_VISIBLE_START, Allocation
from racetrace_collector.executor.services import Output
from racetrace_collector.runtime.channel import Channel, Command
from racetrace_collector.runtime.errors import Code, CudaError, require
from racetrace_collector.runtime.fatbin import EmbeddedPtx
from racetrace_trace.vocabulary import LEGACY_STREAM, CallKind

DEFAULT_ARCHITECTURE = Architecture(80)
_PER_THREAD_HANDLE = 2


@dataclass
class Binary:
    """One registered fat binary: for each of its translation units, the PTX for each architecture."""

    units: list[list[EmbeddedPtx]]
    image: Image | None = None


@dataclass(frozen=True)
class DeviceName:
    binary: Binary
    name: str


@dataclass(frozen=True)
class Stream:
    id: int
    blocking: bool
    priority: int = 0


@dataclass
class Event:
    timed: bool
    recorded_at: float | None = None


@dataclass
class Process:
    number: int
    binaries: dict[int, Binary] = field(default_factory=dict)
    functions: dict[int, DeviceName] = field(default_factory=dict)
    variables: dict[int, DeviceName] = field(default_factory=dict)
    shared_limits: dict[int, int] = field(default_factory=dict)
    """The dynamic shared memory that a function has opted in to."""
    limits: dict[int, int] = field(default_factory=dict)
    streams: dict[int, Stream] = field(default_factory=dict)
    events: dict[int, Event] = field(default_factory=dict)
    owned: set[Allocation] = field(default_factory=set)
    texts: dict[str, int] = field(default_factory=dict)
    output: Output = field(default_factory=Output)
    mapped: bool = False
    fault: Code | None = None
    fault_seen: bool = False


@dataclass
class HostThread:
    number: int
    channel: Channel
    process: Process
    stream: Stream
    last_error: Code = Code.Success


@dataclass
class Runtime:
    device: Device
    architecture: Architecture | None
    """None for each program's own newest PTX."""
    handles: Iterator[int] = field(default_factory=lambda: count(0x100, 0x10))
    calls: Iterator[int] = field(default_factory=count)


@dataclass(frozen=True)
class Call:
    runtime: Runtime
    thread: HostThread
    name: str
    per_thread: bool
    version: int

    @property
    def process(self) -> Process:
        return self.thread.process

    @property
    def channel(self) -> Channel:
        return self.thread.channel

    @property
    def device(self) -> Device:
        return self.runtime.device

    @property
    def architecture(self) -> Architecture:
        embedded = (ptx.architecture for b in self.process.binaries.values() for unit in b.units for ptx in unit)
        return self.runtime.architecture or Architecture(max(embedded, default=DEFAULT_ARCHITECTURE.number))

    def put(self, address: int, layout: str, *values: object) -> None:
        """Fills an output argument."""
        require(address)
        self.channel.write(address, struct.pack(layout, *values))

    def text(self, text: str) -> int:
        if text not in self.process.texts:
            self.process.texts[text] = self.channel.keep_text(text)
        return self.process.texts[text]

    def stream(self, handle: int) -> Stream:
        if handle == _PER_THREAD_HANDLE or (handle == 0 and self.per_thread):
            return self.thread.stream
        if handle < _PER_THREAD_HANDLE:
            return Stream(LEGACY_STREAM, blocking=True)
        require(handle in self.process.streams, Code.InvalidResourceHandle)
        return self.process.streams[handle]

    def record(self, kind: CallKind, stream: Stream | None = None, **columns: int | None) -> None:
        self.device.writer.add(
            "host_calls",
            call=next(self.runtime.calls),
            process=self.process.number,
            thread=self.thread.number,
            name=self.name,
            kind=kind,
            stream=stream and stream.id,
            blocking=stream and stream.blocking,
            **columns,
        )

    def synchronize(self, kind: CallKind, stream: Stream | None = None, event: int | None = None) -> None:
        """Work runs when it is queued, so waiting for it only records the edge and shows what it printed."""
        self.record(kind, stream, event=event)
        self.flush_output()
        self.check_device(observe=True)

    def check_device(self, observe: bool = False) -> None:
        """As on a GPU, a kernel's fault shows at the next wait, and from then on in every call."""
        process = self.process
        process.fault_seen |= observe and process.fault is not None
        if process.fault and process.fault_seen:
            raise CudaError(process.fault)

    def flush_output(self) -> None:
        output, self.process.output = self.process.output, Output()
        for stream, text in enumerate((output.out, output.err), 1):
            if text:
                self.channel.send(Command.PRINT, stream, len(text), data=bytes(text))

    def share_host_memory(self) -> None:
        if not self.process.mapped:
            self.channel.map(self.device.memory.host_file, HOST_VISIBLE_START, HOST_VISIBLE_BYTES)
            self.process.mapped = True

    def refuse(self, reason: str, code: Code = Code.NotSupported) -> CudaError:
        """Marks the run as incomplete, and returns the error to raise."""
        self.device.writer.add_gap(reason)
        return CudaError(code)
