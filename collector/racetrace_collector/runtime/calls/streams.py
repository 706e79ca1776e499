"""Streams and events. Work runs as soon as it is queued; the trace records what the program promised about order."""

import time

from racetrace_collector.runtime.channel import Command
from racetrace_collector.runtime.errors import Code, CudaError, require
from racetrace_collector.runtime.registry import Int, api
from racetrace_collector.runtime.state import Call, Event, Stream
from racetrace_trace.vocabulary import CallKind

_NON_BLOCKING = 1
_DISABLE_TIMING = 2
_PRIORITIES = (0, -5)


@api("cudaStreamCreateWithPriority")
def create_stream_with_priority(call: Call, out: int, flags: Int, priority: Int) -> None:
    require(flags in (0, _NON_BLOCKING))
    handle = next(call.runtime.handles)
    call.put(out, "Q", handle)
    call.process.streams[handle] = Stream(handle, flags != _NON_BLOCKING, max(min(priority, 0), _PRIORITIES[1]))


@api("cudaStreamCreateWithFlags", "cudaStreamCreate")
def create_stream(call: Call, out: int, flags: Int) -> None:
    create_stream_with_priority(call, out, 0 if call.name == "cudaStreamCreate" else flags, 0)


@api("cudaStreamDestroy")
def destroy_stream(call: Call, stream: int) -> None:
    require(call.process.streams.pop(stream, None), Code.InvalidResourceHandle)


@api("cudaStreamGetFlags")
def stream_flags(call: Call, stream: int, out: int) -> None:
    call.put(out, "I", not call.stream(stream).blocking)


@api("cudaStreamGetPriority")
def stream_priority(call: Call, stream: int, out: int) -> None:
    call.put(out, "i", call.stream(stream).priority)


@api("cudaStreamGetId")
def stream_id(call: Call, stream: int, out: int) -> None:
    call.put(out, "Q", call.stream(stream).id)


@api("cudaStreamGetDevice", "cudaStreamIsCapturing")
def stream_zero(call: Call, stream: int, out: int) -> None:
    call.stream(stream)
    call.put(out, "i", 0)


@api("cudaDeviceGetStreamPriorityRange")
def priority_range(call: Call, least: int, greatest: int) -> None:
    for out, priority in zip((least, greatest), _PRIORITIES, strict=True):
        if out:
            call.put(out, "i", priority)


@api("cudaStreamSynchronize", "cudaStreamQuery")
def wait_for_stream(call: Call, stream: int) -> None:
    call.synchronize(CallKind.SYNC_STREAM, call.stream(stream))


@api("cudaDeviceSynchronize", "cudaThreadSynchronize")
def wait_for_device(call: Call) -> None:
    call.synchronize(CallKind.SYNC_DEVICE)


@api("cudaLaunchHostFunc", "cudaStreamAddCallback")
def call_host_function(call: Call, stream: int, function: int, data: int) -> None:
    require(function)
    call.stream(stream)
    call.flush_output()
    call.channel.send(
        Command.CALL if call.name == "cudaLaunchHostFunc" else Command.CALL_WITH_STREAM, function, data, stream
    )


def _event(call: Call, handle: int) -> Event:
    if (event := call.process.events.get(handle)) is None:
        raise CudaError(Code.InvalidResourceHandle)
    return event


@api("cudaEventCreateWithFlags", "cudaEventCreate")
def create_event(call: Call, out: int, flags: Int) -> None:
    handle = next(call.runtime.handles)
    call.put(out, "Q", handle)
    call.process.events[handle] = Event(timed=call.name == "cudaEventCreate" or not flags & _DISABLE_TIMING)


@api("cudaEventDestroy")
def destroy_event(call: Call, event: int) -> None:
    require(call.process.events.pop(event, None), Code.InvalidResourceHandle)


@api("cudaEventRecord", "cudaEventRecordWithFlags")
def record_event(call: Call, event: int, stream: int) -> None:
    _event(call, event).recorded_at = time.monotonic()
    call.record(CallKind.RECORD_EVENT, call.stream(stream), event=event)


@api("cudaStreamWaitEvent")
def queue_wait(call: Call, stream: int, event: int) -> None:
    _event(call, event)
    call.record(CallKind.WAIT_EVENT, call.stream(stream), event=event)


@api("cudaEventSynchronize", "cudaEventQuery")
def wait_for_event(call: Call, event: int) -> None:
    _event(call, event)
    call.synchronize(CallKind.SYNC_EVENT, event=event)


@api("cudaEventElapsedTime", "cudaEventElapsedTime_v2")
def elapsed_time(call: Call, out: int, start: int, end: int) -> None:
    first, last = _event(call, start), _event(call, end)
    if first.recorded_at is None or last.recorded_at is None or not (first.timed and last.timed):
        raise CudaError(Code.InvalidResourceHandle)
    call.put(out, "f", 1000 * (last.recorded_at - first.recorded_at))
