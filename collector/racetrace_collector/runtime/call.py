"""What the function behind one API call works with."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from racetrace_collector.executor.device import Device
from racetrace_collector.executor.limits import Architecture
from racetrace_collector.executor.memory import HOST_VISIBLE_BYTES, HOST_VISIBLE_START
from racetrace_collector.executor.services import Output
from racetrace_collector.runtime.channel import Channel, Command
from racetrace_collector.runtime.errors import Code, CudaError, look_up, require
from racetrace_collector.runtime.graph import Capture, Edges, Graph, Node, NodeType, Work
from racetrace_collector.runtime.state import HostThread, Process, Runtime, Stream
from racetrace_trace.vocabulary import CallKind

_DEFAULT_ARCHITECTURE = 80
PER_THREAD_HANDLE = 2
_WAITS = (CallKind.SYNC_STREAM, CallKind.SYNC_EVENT, CallKind.SYNC_DEVICE)
HOST_THREADS = "how host threads order each other: what one has waited for counts for all"


@dataclass(frozen=True)
class Placement:
    """Where work stands in a launch of a graph."""

    graph: int
    node: int
    caller: int
    after: list[int]
    overlaps: list[int]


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
            blocking = [c for c in self.process.captures if any(other.blocking for other in c.frontiers)]
            self.forbid_in(blocking, Code.StreamCaptureImplicit)
        require(not (stream.capture and stream.capture.invalidated), Code.StreamCaptureInvalidated)
        return stream.capture

    def submit(self, stream: Stream, work: Work, programmatic: bool = False) -> None:
        """Work runs as soon as it is queued, unless the stream is being captured."""
        if capture := self.capture_of(stream):
            edges = {
                node: work.type == node.work.type == NodeType.KERNEL and (early or programmatic)
                for node, early in capture.frontiers[stream].items()
            }
            capture.frontiers[stream] = {self.add_node(capture.graph, work, edges): False}
        else:
            work.run(self, stream)

    def add_node(self, graph: Graph, work: Work, edges: Edges) -> Node:
        node = Node(self.new_handle(), graph, work, edges, self.name, self.caller())
        graph.nodes.append(node)
        self.process.nodes[node.handle] = node
        return node

    def record(
        self,
        kind: CallKind,
        stream: Stream | None = None,
        early: bool = False,
        after: Sequence[int] = (),
        **columns: object,
    ) -> None:
        """Adds a row to `host_calls`. An `early` launch may start before the one ahead of it has ended."""
        process, place = self.process, self.placement
        after, overlaps = [*after, *(place.after if place else ())], [*(place.overlaps if place else ())]
        if kind in _WAITS:
            process.busy.clear()
        elif stream:
            process.busy.add(stream)
            if early and stream.last_launch is not None and not place:
                stream.started.append(stream.last_launch)
            (overlaps if kind == CallKind.LAUNCH else after).extend(stream.started)
            stream.started.clear()
            stream.last_launch = self.runtime.calls if kind == CallKind.LAUNCH else None
            if process.first_worker is None:
                process.first_worker = self.thread.number
            elif process.first_worker != self.thread.number:
                self.device.writer.add_unchecked(HOST_THREADS)
        self.device.writer.add(
            "host_calls",
            call=self.runtime.calls,
            process=process.number,
            thread=self.thread.number,
            name=self.name,
            kind=kind,
            stream=stream and stream.id,
            blocking=stream and stream.blocking,
            per_thread=stream and stream is self.thread.stream,
            after=after or None,
            overlaps=overlaps or None,
            graph=place and place.graph,
            node=place and place.node,
            caller=place.caller if place else self.caller(),
            **columns,
        )
        self.runtime.calls += 1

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
        self.device.writer.add_gap(reason)
        return CudaError(code, reported=True)
