"""What is known of a traced process, and what the handler of one driver call works with."""

import ctypes
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from racetrace_collector.cuda.names import PER_THREAD_HANDLE
from racetrace_collector.cuda.unchecked import HOST_THREADS
from racetrace_collector.gpu.link import Driver, Link
from racetrace_collector.gpu.structs import CONSTANTS, parse
from racetrace_collector.process.callers import Callers
from racetrace_collector.ptx.architecture import Architecture
from racetrace_collector.recording.builder import TraceBuilder
from racetrace_collector.recording.memory_kinds import MemoryKind, Span
from racetrace_collector.recording.rows import HostCall
from racetrace_trace.vocabulary import LEGACY_STREAM, CallKind


class Spans:
    """A real driver reuses addresses, so a new allocation replaces what it overlaps."""

    def __init__(self) -> None:
        self.live: list[Span] = []

    def add(self, span: Span) -> None:
        first = bisect_right(self.live, span.address, key=lambda other: other.end)
        self.live[first : bisect_right(self.live, span.end - 1, key=lambda other: other.address)] = [span]

    def find(self, address: int) -> Span | None:
        index = bisect_right(self.live, address, key=lambda span: span.end)
        return self.live[index] if index < len(self.live) and self.live[index].address <= address else None


@dataclass(frozen=True)
class Stream:
    id: int
    blocking: bool


@dataclass(eq=False)
class Process:
    number: int
    link: Link
    spans: Spans = field(default_factory=Spans)
    pooled: set[int] = field(default_factory=set)
    """The ids of the spans that were allocated in a stream."""
    streams: dict[int, Stream] = field(default_factory=dict)
    """By handle. A thread's own default stream is under the negative of its number, less one."""
    events: dict[int, int] = field(default_factory=dict)
    captures: dict[Stream | int, Stream] = field(default_factory=dict)
    """For streams and events that are part of a capture, the stream where that began."""
    architectures: dict[int, Architecture] = field(default_factory=dict)
    """By context."""
    workers: set[int] = field(default_factory=set)
    """The threads that have queued work."""


class Timeline:
    def __init__(self, trace: TraceBuilder) -> None:
        self.trace = trace
        self.handles = count(0x100, 0x10)
        self.callers = Callers(trace)


@dataclass(frozen=True)
class Call:
    timeline: Timeline
    process: Process
    driver: Driver
    thread: int
    name: str
    per_thread: bool
    placement: Mapping[str, Any] = field(default_factory=dict)
    """For a node of a graph, its columns in `host_calls`."""

    @property
    def link(self) -> Link:
        return self.process.link

    @property
    def trace(self) -> TraceBuilder:
        return self.timeline.trace

    @property
    def architecture(self) -> Architecture:
        known, driver = self.process.architectures, self.driver
        if driver.context not in known:
            device = driver.first("cuCtxGetDevice")
            keys = (CONSTANTS[f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}"] for part in ("MAJOR", "MINOR"))
            major, minor = (driver.first("cuDeviceGetAttribute", key, device) for key in keys)
            known[driver.context] = Architecture(10 * major + minor)
            if len(known) > 1:
                self.trace.add_unchecked("races between the launches of different contexts or GPUs")
        return known[driver.context]

    def word(self, address: int) -> int:
        return self.link.unpack("Q", address)[0]

    def struct(self, kind: type[ctypes.Structure], address: int) -> Any:
        return parse(kind, self.link.read(address, ctypes.sizeof(kind)))

    def stream(self, handle: int) -> Stream:
        own = handle == PER_THREAD_HANDLE or (handle == 0 and self.per_thread)
        if handle < PER_THREAD_HANDLE and not own:
            return Stream(LEGACY_STREAM, blocking=True)
        key = ~self.thread if own else handle
        if key not in self.process.streams:
            blocking = own or not self.driver.last("cuStreamGetFlags", handle) & CONSTANTS["CU_STREAM_NON_BLOCKING"]
            self.process.streams[key] = Stream(next(self.timeline.handles), blocking)
        return self.process.streams[key]

    def event(self, handle: int) -> int:
        if handle not in self.process.events:
            self.process.events[handle] = next(self.timeline.handles)
        return self.process.events[handle]

    def allocate(self, kind: MemoryKind, address: int, size: int, name: str | None = None) -> Span:
        span = Span(self.trace.add_allocation(kind.space, kind, address, size, name), kind, address, address + size)
        if size:
            self.process.spans.add(span)
        return span

    def record(self, kind: CallKind, stream: Stream | None = None, **columns: Any) -> int:
        """Returns the number of the row. Work on a stream that is being captured does not run, and gets none."""
        timeline, process = self.timeline, self.process
        if stream in process.captures:
            return -1
        row = {"process": process.number, "thread": self.thread, **self.placement, **columns}
        row |= {"stream": stream.id, "blocking": stream.blocking} if stream else {}
        if stream and not kind.startswith("sync"):
            process.workers.add(self.thread)
            if len(process.workers) > 1:
                self.trace.add_unchecked(HOST_THREADS)
        caller = timeline.callers.number(process.number, self.link)
        return self.trace.add_call(HostCall(self.name, kind, caller=caller, **row))

    def gap(self, reason: str) -> None:
        self.trace.add_gap(reason)
