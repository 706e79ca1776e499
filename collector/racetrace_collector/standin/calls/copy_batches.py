"""Batches of copies. A batch has one place in its stream, and its copies have no order among themselves."""

from bisect import bisect_right
from dataclasses import replace

from racetrace_collector.cuda.blocking import Wait
from racetrace_collector.cuda.graph import Capture, Edge
from racetrace_collector.standin.call import Call, Placement
from racetrace_collector.standin.calls.copies import Copy, Corner
from racetrace_collector.standin.registry import api
from racetrace_collector.standin.state import Stream
from racetrace_trace.vocabulary import CallKind

_ATTRIBUTES = "i20x"
"""cudaMemcpyAttributes, of which only srcAccessOrder is more than a hint."""
_DURING_CALL, _ANY_TIME = 2, 3


def _capture(call: Call, capture: Capture, stream: Stream, copies: list[Copy]) -> None:
    nodes = [call.add_node(capture.graph, copy, dict(capture.frontiers[stream])) for copy in copies]
    capture.frontiers[stream] = dict.fromkeys(nodes, Edge.FULL)


def _run(call: Call, stream: Stream, copies: list[Copy], orders: list[int]) -> None:
    """Each copy gets a stream of its own between two markers, as the nodes of a graph do."""
    waits = any(copy.usual_wait(call) == Wait.OWN_WORK for copy in copies)
    caller, start = call.caller, call.trace.next_call
    call.record(CallKind.MARKER, stream)
    while len(stream.side_streams) < len(copies):
        stream.side_streams.append(Stream(-call.new_handle(), blocking=False))
    ends = {}
    for index, (copy, order, side) in enumerate(zip(copies, orders, stream.side_streams, strict=False)):
        if order in (_DURING_CALL, _ANY_TIME):
            _read_ahead(replace(call, placement=Placement(start, index, caller, {})), side, copy, order)
            copy = replace(copy, read_ahead=True)
        copy.run(replace(call, placement=Placement(start, index, caller, {start: Edge.FULL})), side)
        ends[call.trace.next_call - 1] = Edge.FULL
    call.record(CallKind.MARKER, stream, ends)
    if waits:
        call.synchronize(CallKind.SYNC_STREAM, stream)


def _read_ahead(call: Call, side: Stream, copy: Copy, order: int) -> None:
    """The program has allowed the source to be read before the stream gets to the batch."""
    if copy.width and call.device.memory.find(copy.source.address):
        call.record(CallKind.COPY, side, source=copy.source.address, bytes=copy.width, rows=1)
        if order == _DURING_CALL:
            call.record(CallKind.SYNC_STREAM, side)


@api("cudaMemcpyBatchAsync", "cuMemcpyBatchAsync", "cuMemcpyBatchAsync_v2")
def copy_batch(
    call: Call,
    targets: int,
    sources: int,
    sizes: int,
    count: int,
    attributes: int,
    starts: int,
    groups: int,
    eighth: int,
    ninth: int,
) -> None:
    """Before CUDA 13, an output for the index of a failed copy came before the stream."""
    stream = call.stream(eighth if call.version >= 13 or call.name.endswith("_v2") else ninth)
    sides = zip(*(call.words(at, count) for at in (targets, sources, sizes)), strict=True)
    copies = [Copy(Corner(target, size), Corner(source, size), size) for target, source, size in sides]
    if not copies:
        return
    if capture := call.capture_of(stream):
        _capture(call, capture, stream, copies)
        return
    firsts, orders = call.words(starts, groups), (0, *(call.get(attributes, _ATTRIBUTES * groups) if groups else ()))
    _run(call, stream, copies, [orders[bisect_right(firsts, index)] for index in range(count)])
