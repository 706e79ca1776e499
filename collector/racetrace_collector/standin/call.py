"""What the function behind one API call works with."""

import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from racetrace_collector.cuda.backlog import Backlog
from racetrace_collector.cuda.graph import Capture, Edge, Edges, Graph, Node, NodeType, Work, merged
from racetrace_collector.cuda.names import PER_THREAD_HANDLE
from racetrace_collector.cuda.unchecked import HOST_THREADS
from racetrace_collector.executor.device import Device
from racetrace_collector.executor.memory import HOST_VISIBLE_BYTES, HOST_VISIBLE_START
from racetrace_collector.executor.services import Output
from racetrace_collector.process.channel import Channel, Command
from racetrace_collector.ptx.architecture import Architecture
from racetrace_collector.recording.builder import TraceBuilder
from racetrace_collector.recording.rows import HostCall
from racetrace_collector.standin.errors import Code, CudaError, look_up, require
from racetrace_collector.standin.state import Event, HostThread, Process, Runtime, Stream
from racetrace_trace.vocabulary import CallKind

_DEFAULT_ARCHITECTURE = 80
_WAITS = (CallKind.SYNC_STREAM, CallKind.SYNC_EVENT, CallKind.SYNC_DEVICE)


@dataclass(frozen=True)
class Placement:
    """Where work stands in a launch of a graph, or in a batch of copies."""

    graph: int
    node: int
    caller: int
    edges: dict[int, Edge]
    """The calls that it follows."""


@dataclass(frozen=True)
class Call:
    runtime: Runtime
    thread: HostThread
    channel: Channel
    name: str
    per_thread: bool
    version: int
    """The runtime's major version, or 0 in a call to the driver."""
    placement: Placement | None = None

    @property
    def process(self) -> Process:
        return self.thread.process

    @property
    def trace(self) -> TraceBuilder:
        return self.runtime.trace

    @property
    def device(self) -> Device:
        return self.runtime.device

    @property
    def architecture(self) -> Architecture:
        return self.runtime.architecture or Architecture(self.process.newest or _DEFAULT_ARCHITECTURE)

    @property
    def driver(self) -> bool:
        return not self.version

    def new_handle(self) -> int:
        return next(self.runtime.handles)

    @cached_property
    def caller(self) -> int:
        told, self.thread.python_caller = self.thread.python_caller, None
        return self.runtime.callers.number(self.process.number, self.channel) if told is None else told

    def put(self, address: int, layout: str, *values: object) -> None:
        """Fills an output argument."""
        require(address)
        self.channel.write(address, struct.pack(layout, *values))

    def put_if_asked(self, address: int, layout: str, *values: object) -> None:
        if address:
            self.put(address, layout, *values)

    def get(self, address: int, layout: str) -> tuple[int, ...]:
        """Reads an input argument."""
        require(address)
        return self.channel.unpack(layout, address)

    def words(self, address: int, length: int) -> tuple[int, ...]:
        return self.get(address, f"{length}Q") if length else ()

    def keep(self, data: bytes) -> int:
        """An address in the process that holds `data` for good."""
        if data not in self.process.kept:
            self.process.kept[data] = self.channel.keep(data)
        return self.process.kept[data]

    def text(self, text: str) -> int:
        return self.keep(text.encode())

    def stream(self, handle: int) -> Stream:
        if handle == PER_THREAD_HANDLE or (handle == 0 and self.per_thread):
            return self.thread.stream
        return self.process.legacy if handle < PER_THREAD_HANDLE else look_up(self.process.streams, handle)

    def forbid_in(self, captures: list[Capture], code: Code = Code.StreamCaptureUnsupported) -> None:
        """This call is an error during these captures, and spoils them."""
        for capture in captures:
            capture.invalidated = True
        require(not captures, code)

    def capture_of(self, stream: Stream) -> Capture | None:
        """For a call that uses the stream."""
        if stream is self.process.legacy:
            self.forbid_in(self.process.blocking_captures, Code.StreamCaptureImplicit)
        require(not (stream.capture and stream.capture.invalidated), Code.StreamCaptureInvalidated)
        return stream.capture

    def submit(self, stream: Stream, work: Work, programmatic: bool = False) -> None:
        """Work runs as soon as it is queued, unless the stream is being captured."""
        if capture := self.capture_of(stream):
            edges = {
                node: max(edge, Edge.TRIGGER) if programmatic and node.work.type == NodeType.KERNEL else edge
                for node, edge in capture.frontiers[stream].items()
            }
            capture.frontiers[stream] = {self.add_node(capture.graph, work, edges): Edge.FULL}
        else:
            work.run(self, stream)

    def add_node(self, graph: Graph, work: Work, edges: Edges) -> Node:
        node = Node(self.new_handle(), graph, work, edges, self.name, self.caller)
        graph.nodes.append(node)
        self.process.nodes[node.handle] = node
        return node

    def record(
        self,
        kind: CallKind,
        stream: Stream | None = None,
        edges: dict[int, Edge] | None = None,
        serialized: bool = False,
        **columns: Any,
    ) -> None:
        """Adds a row to `host_calls`. `edges` lead to the calls that it follows beside those of its stream."""
        place, edges = self.placement, edges or {}
        if place:
            edges = merged(place.edges, edges)
        if stream and stream.prerequisites:
            edges = merged(stream.prerequisites, edges)
        after = [call for call, edge in edges.items() if edge == Edge.FULL]
        gates = (Edge.TRIGGER, Edge.BLOCK_START) if kind == CallKind.LAUNCH else (Edge.TRIGGER,)
        overlaps = [call for call, edge in edges.items() if edge in gates]
        if kind in _WAITS:
            self._note_wait(kind, stream, after)
        elif stream:
            self._note_work(kind, stream, after + overlaps if kind == CallKind.LAUNCH else after, serialized)
        row = HostCall(
            process=self.process.number,
            thread=self.thread.number,
            name=self.name,
            kind=kind,
            stream=stream.id if stream else None,
            blocking=stream.blocking if stream else None,
            per_thread=stream is self.thread.stream if stream else None,
            after=after or None,
            overlaps=overlaps or None,
            after_start=[call for call, edge in edges.items() if edge >= Edge.BLOCK_START] or None,
            serialized=serialized or None,
            graph=place.graph if place else None,
            node=place.node if place else None,
            caller=place.caller if place else self.caller,
            **columns,
        )
        self.trace.add_call(row)

    def _note_wait(self, kind: CallKind, stream: Stream | None, after: list[int]) -> None:
        backlog = self.process.backlog
        if kind == CallKind.SYNC_DEVICE:
            self.process.backlog = Backlog()
        else:
            backlog.complete(after + backlog.ahead_of(stream.id, stream.blocking) if stream else after)

    def _note_work(self, kind: CallKind, stream: Stream, after: list[int], serialized: bool) -> None:
        process, number = self.process, self.trace.next_call
        process.backlog.add(number, stream.id, stream.blocking, after, serialized)
        stream.last_launch = None
        if kind == CallKind.LAUNCH:
            stream.last_launch, stream.prerequisites = number, {}
        if process.first_worker is None:
            process.first_worker = self.thread.number
        elif process.first_worker != self.thread.number:
            self.trace.add_unchecked(HOST_THREADS)

    def record_wait(self, kind: CallKind, event: Event, stream: Stream | None = None) -> None:
        """An event that fires during a launch has no record in the trace, so a wait for it names only the launch."""
        self.record(kind, stream, event.edges, event=None if event.early else event.id)

    def synchronize(self, kind: CallKind, stream: Stream | None = None) -> None:
        self.record(kind, stream)
        self.catch_up()

    def catch_up(self) -> None:
        """Work runs when it is queued, so all that is left of waiting for it is to show its output and its fault."""
        self.flush_output()
        self.check_device(observe=True)

    def check_device(self, observe: bool = False) -> None:
        """As on a GPU, a kernel's fault shows at the next wait, and from then on in every call."""
        process = self.process
        process.fault_seen |= observe and process.fault is not None
        if process.fault and process.fault_seen:
            raise CudaError(process.fault, reported=True)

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
        self.trace.add_gap(reason)
        return CudaError(code, reported=True)
