"""What the runtime remembers of the traced processes, and what one API call works with."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING

from racetrace_collector.executor.device import Architecture, Device
from racetrace_collector.executor.image import Image
from racetrace_collector.executor.memory import HOST_VISIBLE_BYTES, HOST_VISIBLE_START, Allocation, MemoryKind
from racetrace_collector.executor.services import Output
from racetrace_collector.runtime.callers import Callers
from racetrace_collector.runtime.channel import Channel, Command
from racetrace_collector.runtime.errors import Code, CudaError, look_up, require
from racetrace_collector.runtime.fatbin import EmbeddedPtx
from racetrace_collector.runtime.graph import Capture, Edges, Graph, Node, NodeType, Work
from racetrace_collector.runtime.tensors import Tensors
from racetrace_trace.vocabulary import LEGACY_STREAM, CallKind

if TYPE_CHECKING:
    from racetrace_collector.runtime.calls.graph_execution import Executable

DEFAULT_ARCHITECTURE = Architecture(80)
PRIMARY_CONTEXT = 0x10
HEAP_LIMIT = 2
"""cudaLimitMallocHeapSize."""
_PER_THREAD_HANDLE = 2
_WAITS = (CallKind.SYNC_STREAM, CallKind.SYNC_EVENT, CallKind.SYNC_DEVICE)
HOST_THREADS = "how host threads order each other: what one has waited for counts for all"


@dataclass(eq=False)
class Binary:
    """One fat binary or module: for each of its translation units, the PTX for each architecture."""

    handle: int
    units: list[list[EmbeddedPtx]]
    image: Image | None = None
    functions: dict[str, int] = field(default_factory=dict)
    """The handles of the kernels that were asked for by name."""

    def unload(self) -> None:
        """The program keeps pointers to its managed variables, so a binary that has some stays loaded."""
        if self.image and not any(v.managed for module in self.image.modules for v in module.variables.values()):
            self.image = None


@dataclass(frozen=True)
class DeviceName:
    binary: Binary
    name: str


@dataclass(eq=False)
class Stream:
    id: int
    blocking: bool
    priority: int = 0
    capture: Capture | None = None
    last_launch: int | None = None
    """Its last call, if that was a launch."""
    started: list[int] = field(default_factory=list)
    """The launches whose programmatic events it has waited for since its last call."""


@dataclass(eq=False)
class Event:
    id: int
    timed: bool
    recorded_at: float | None = None
    launch: int | None = None
    """If it fires before a launch has ended, the call of that launch."""
    captured: tuple[Capture, Edges] | None = None


@dataclass(eq=False)
class Process:
    number: int
    binaries: dict[int, Binary] = field(default_factory=dict)
    newest: int = 0
    """The newest architecture among their PTX."""
    functions: dict[int, DeviceName] = field(default_factory=dict)
    variables: dict[int, DeviceName] = field(default_factory=dict)
    links: dict[int, list[list[EmbeddedPtx]]] = field(default_factory=dict)
    shared_limits: dict[DeviceName, int] = field(default_factory=dict)
    """The dynamic shared memory that a function has opted in to."""
    limits: dict[int, int] = field(default_factory=dict)
    heap_used: int = 0
    pools: dict[int, dict[int, int]] = field(default_factory=dict)
    """Each memory pool's attributes."""
    legacy: Stream = field(default_factory=lambda: Stream(LEGACY_STREAM, blocking=True))
    streams: dict[int, Stream] = field(default_factory=dict)
    events: dict[int, Event] = field(default_factory=dict)
    busy: set[Stream | Event] = field(default_factory=set)
    """Those that got work since the host last waited for anything, and were not asked about."""
    graphs: dict[int, Graph] = field(default_factory=dict)
    nodes: dict[int, Node] = field(default_factory=dict)
    executables: dict[int, "Executable"] = field(default_factory=dict)
    captures: list[Capture] = field(default_factory=list)
    contexts: set[int] = field(default_factory=lambda: {PRIMARY_CONTEXT})
    threads: dict[int, "HostThread"] = field(default_factory=dict)
    first_worker: int | None = None
    """The first thread that queued anything."""
    owned: set[Allocation] = field(default_factory=set)
    registered: list[Allocation] = field(default_factory=list)
    tensors: Tensors = field(default_factory=Tensors)
    kept: dict[bytes, int] = field(default_factory=dict)
    output: Output = field(default_factory=Output)
    mapped: bool = False
    initialized: bool = False
    forked_too_late: bool = False
    fault: Code | None = None
    fault_seen: bool = False


@dataclass
class HostThread:
    number: int
    process: Process
    stream: Stream
    last_error: Code = Code.Success
    contexts: list[int] = field(default_factory=list)
    capture_mode: int = 0
    framework_stream: int = 0
    python_caller: int | None = None
    """Where the next call that is recorded comes from, if the hooks have said."""


@dataclass
class Runtime:
    device: Device
    architecture: Architecture | None
    """None for each program's own newest PTX."""
    handles: Iterator[int] = field(default_factory=lambda: count(0x100, 0x10))
    calls: int = 0
    callers: Callers = field(default_factory=Callers)
    _current: Process | None = None

    def switch_to(self, process: Process) -> None:
        """Processes may register the same host addresses, so only one's are mapped at a time."""
        if process is not self._current:
            for allocation in self._current.registered if self._current else ():
                self.device.memory.hide(allocation)
            for allocation in process.registered:
                self.device.memory.show(allocation)
            self._current = process

    def release(self, process: Process, allocation: Allocation) -> None:
        self.switch_to(process)
        process.owned.remove(allocation)
        if allocation.kind == MemoryKind.REGISTERED:
            process.registered.remove(allocation)
        self.device.memory.free(allocation)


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
        return self.runtime.architecture or Architecture(self.process.newest or DEFAULT_ARCHITECTURE.number)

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
        if handle == _PER_THREAD_HANDLE or (handle == 0 and self.per_thread):
            return self.thread.stream
        return self.process.legacy if handle < _PER_THREAD_HANDLE else look_up(self.process.streams, handle)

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
