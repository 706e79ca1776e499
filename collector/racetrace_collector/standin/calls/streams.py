"""Streams and events. Work runs as soon as it is queued; the trace records what the program promised about order."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from racetrace_collector.cuda.graph import Edge, NodeType, Work, merged
from racetrace_collector.cuda.unchecked import HOST_FUNCTIONS
from racetrace_collector.process.channel import HOST_FUNCTION_SECONDS
from racetrace_collector.standin import domains
from racetrace_collector.standin.call import Call
from racetrace_collector.standin.errors import Code, CudaError, look_up, require
from racetrace_collector.standin.registry import Int, api, both
from racetrace_collector.standin.state import Event, Stream
from racetrace_trace.vocabulary import CallKind

_NON_BLOCKING = 1
_DISABLE_TIMING = 2
_EVENT_FLAGS = 7
_EXTERNAL = 1
"""During a capture, it makes a record or a wait a node of the graph."""
_PRIORITIES = (0, -5)


@dataclass(frozen=True)
class HostFunction(Work):
    type = NodeType.HOST
    function: int
    data: int
    stream: int | None = None
    """The handle to pass to a stream callback."""

    def run(self, call: Call, stream: Stream) -> None:
        call.flush_output()
        call.record(CallKind.HOST_FUNCTION, stream)
        if not call.channel.call(self.function, self.data, self.stream):
            call.trace.add_gap(
                f"a host function did not return within {HOST_FUNCTION_SECONDS} seconds, and later work ran without it"
            )
        call.trace.add_unchecked(HOST_FUNCTIONS)


@dataclass(frozen=True)
class RecordEvent(Work):
    type = NodeType.RECORD_EVENT
    event: Event

    def run(self, call: Call, stream: Stream) -> None:
        call.record(CallKind.RECORD_EVENT, stream, event=self.event.id)
        _stand_for_last_call(call, self.event, stream, Edge.FULL)


@dataclass(frozen=True)
class WaitEvent(Work):
    type = NodeType.WAIT_EVENT
    event: Event

    def run(self, call: Call, stream: Stream) -> None:
        event = self.event
        if not any(edge.programmatic for edge in event.edges.values()):
            call.record_wait(CallKind.WAIT_EVENT, event, stream)
        elif event.stream is not stream:
            stream.prerequisites = merged(stream.prerequisites, event.edges)


def _stand_for_last_call(call: Call, event: Event, stream: Stream, edge: Edge) -> None:
    event.recorded_at, event.captured = time.monotonic(), None
    event.edges, event.stream = {call.trace.next_call - 1: edge}, stream


def mark_event(call: Call, event: Event, stream: Stream, edge: Edge = Edge.FULL) -> None:
    """With a weaker `edge`, the event fires during the launch that was just queued."""
    if capture := call.capture_of(stream):
        event.captured = capture, {node: max(edge, own) for node, own in capture.frontiers[stream].items()}
    elif edge == Edge.FULL:
        RecordEvent(event).run(call, stream)
    else:
        _stand_for_last_call(call, event, stream, edge)


def _require_ready(call: Call, work: Iterable[int]) -> None:
    require(call.process.backlog.seem_ready(work), Code.NotReady)


@api("cudaStreamCreateWithPriority", "cuStreamCreateWithPriority")
def create_stream_with_priority(call: Call, out: int, flags: Int, priority: Int) -> None:
    require(flags in (0, _NON_BLOCKING))
    call.put(out, "Q", handle := call.new_handle())
    call.process.streams[handle] = Stream(handle, flags != _NON_BLOCKING, max(min(priority, 0), _PRIORITIES[1]))


@api("cudaStreamCreateWithFlags", "cudaStreamCreate", "cuStreamCreate")
def create_stream(call: Call, out: int, flags: Int) -> None:
    create_stream_with_priority(call, out, 0 if call.name == "cudaStreamCreate" else flags, 0)


@api("cudaStreamDestroy", "cuStreamDestroy", "cuStreamDestroy_v2")
def destroy_stream(call: Call, stream: int) -> None:
    require(call.process.streams.pop(stream, None), Code.InvalidResourceHandle)


@api("cudaStreamGetFlags", "cuStreamGetFlags")
def stream_flags(call: Call, stream: int, out: int) -> None:
    call.put(out, "I", not call.stream(stream).blocking)


@api("cudaStreamGetPriority", "cuStreamGetPriority")
def stream_priority(call: Call, stream: int, out: int) -> None:
    call.put(out, "i", call.stream(stream).priority)


@api("cudaStreamGetId", "cuStreamGetId")
def stream_id(call: Call, stream: int, out: int) -> None:
    call.put(out, "Q", call.stream(stream).id)


@api("cudaStreamGetDevice", "cuStreamGetDevice")
def stream_device(call: Call, stream: int, out: int) -> None:
    call.stream(stream)
    call.put(out, "i", 0)


@api(*both("StreamSetAttribute"))
def set_stream_attribute(call: Call, handle: int, attribute: Int, value: int) -> None:
    """The other attributes of a stream change only timing."""
    stream = call.stream(handle)
    if attribute in domains.ATTRIBUTES:
        stream.domain = stream.domain.with_attribute(attribute, *call.get(value, "I"))


@api(*both("StreamCopyAttributes"))
def copy_stream_attributes(call: Call, target: int, source: int) -> None:
    call.stream(target).domain = call.stream(source).domain


@api(*both("StreamAttachMemAsync"))
def take_place_in_stream(call: Call, handle: int) -> None:
    """For work that changes only timing. It is still queued, so in the legacy stream it orders the blocking ones."""
    stream = call.stream(handle)
    if not call.capture_of(stream):
        call.record(CallKind.MARKER, stream)


@api(*both("MemPrefetchAsync", "MemPrefetchAsync_v2"))
def prefetch(call: Call, address: int, size: int, location: int, fourth: int, fifth: int) -> None:
    """Its second revision has flags before the stream."""
    take_place_in_stream(call, fifth if call.version >= 13 or call.name.endswith("_v2") else fourth)


@api("cudaDeviceGetStreamPriorityRange", "cuCtxGetStreamPriorityRange")
def priority_range(call: Call, least: int, greatest: int) -> None:
    for out, priority in zip((least, greatest), _PRIORITIES, strict=True):
        call.put_if_asked(out, "i", priority)


@api("cudaStreamSynchronize", "cudaStreamQuery", "cuStreamSynchronize", "cuStreamQuery")
def wait_for_stream(call: Call, handle: int) -> None:
    stream = call.stream(handle)
    if capture := call.capture_of(stream):
        call.forbid_in([capture])
    if call.name.endswith("Query"):
        work = call.process.backlog.unfinished(call.process.backlog.work_in(stream.id))
        _require_ready(call, work)
        if not work:  # An idle stream says nothing of the legacy stream.
            call.catch_up()
            return
    call.synchronize(CallKind.SYNC_STREAM, stream)


@api("cudaLaunchHostFunc", "cudaStreamAddCallback", "cuLaunchHostFunc", "cuStreamAddCallback")
def call_host_function(call: Call, handle: int, function: int, data: int) -> None:
    require(function)
    stream, callback = call.stream(handle), call.name.endswith("Callback")
    if callback and stream.capture:
        call.forbid_in([stream.capture])
    call.submit(stream, HostFunction(function, data, handle if callback else None))


@api("cudaEventCreateWithFlags", "cudaEventCreate", "cuEventCreate")
def create_event(call: Call, out: int, flags: Int) -> None:
    flags = 0 if call.name == "cudaEventCreate" else flags
    require(not flags & ~_EVENT_FLAGS)
    call.put(out, "Q", handle := call.new_handle())
    call.process.events[handle] = Event(handle, timed=not flags & _DISABLE_TIMING)


@api("cudaEventDestroy", "cuEventDestroy", "cuEventDestroy_v2")
def destroy_event(call: Call, event: int) -> None:
    require(call.process.events.pop(event, None), Code.InvalidResourceHandle)


@api("cudaEventRecord", "cudaEventRecordWithFlags", "cuEventRecord", "cuEventRecordWithFlags")
def record_event(call: Call, handle: int, stream: int, flags: Int) -> None:
    event = look_up(call.process.events, handle)
    if call.name.endswith("Flags") and flags == _EXTERNAL:
        call.submit(call.stream(stream), RecordEvent(event))
    else:
        mark_event(call, event, call.stream(stream))


@api("cudaStreamWaitEvent", "cuStreamWaitEvent")
def queue_wait(call: Call, handle: int, event_handle: int, flags: Int) -> None:
    event, stream = look_up(call.process.events, event_handle), call.stream(handle)
    own = call.capture_of(stream)
    if flags == _EXTERNAL or not (own or event.captured):
        call.submit(stream, WaitEvent(event))
    elif event.captured:
        capture, edges = event.captured
        require(capture in call.process.captures, Code.InvalidValue)
        if stream is call.process.legacy:
            call.forbid_in([capture], Code.StreamCaptureImplicit)
        if own and own is not capture:
            call.forbid_in([own, capture], Code.StreamCaptureMerge)
        stream.capture, capture.frontiers[stream] = capture, merged(capture.frontiers.get(stream, {}), edges)
    elif own and event.recorded_at is not None:
        call.forbid_in([own], Code.StreamCaptureIsolation)


def _uncaptured(call: Call, handle: int) -> Event:
    event = look_up(call.process.events, handle)
    if event.captured and event.captured[0] in call.process.captures:
        call.forbid_in([event.captured[0]], Code.CapturedEvent)
    return event


@api("cudaEventSynchronize", "cudaEventQuery", "cuEventSynchronize", "cuEventQuery")
def wait_for_event(call: Call, handle: int) -> None:
    event = _uncaptured(call, handle)
    if call.name.endswith("Query"):
        _require_ready(call, event.edges)
    call.record_wait(CallKind.SYNC_EVENT, event)
    call.catch_up()


@api("cudaEventElapsedTime", "cudaEventElapsedTime_v2", "cuEventElapsedTime", "cuEventElapsedTime_v2")
def elapsed_time(call: Call, out: int, start: int, end: int) -> None:
    """It succeeds only when both events are complete, so it is a query too."""
    first, last = _uncaptured(call, start), _uncaptured(call, end)
    if first.recorded_at is None or last.recorded_at is None or not (first.timed and last.timed):
        raise CudaError(Code.InvalidResourceHandle)
    _require_ready(call, first.edges | last.edges)
    for event in (first, last):
        if call.process.backlog.unfinished(event.edges):
            call.record_wait(CallKind.SYNC_EVENT, event)
    call.put(out, "f", 1000 * (last.recorded_at - first.recorded_at))
