"""Records the host's side of a run: allocations, copies, streams and events."""

from dataclasses import dataclass
from typing import Any

from racetrace_collector.cuda.unchecked import HOST_FUNCTIONS
from racetrace_collector.gpu.blocking import Location, Wait, copy_wait, free_waits_for_device, location_of, memset_wait
from racetrace_collector.gpu.process import Call, Stream
from racetrace_collector.gpu.structs import CONSTANTS, COPY_2D, COPY_3D
from racetrace_collector.gpu.watches import Watches
from racetrace_collector.ptx.demangle import variable_name
from racetrace_collector.recording.memory_kinds import MemoryKind
from racetrace_trace.vocabulary import CallKind

WATCHES = Watches()
_KINDS = {
    "cuMemAllocManaged": MemoryKind.MANAGED,
    "cuMemAllocHost_v2": MemoryKind.PINNED,
    "cuMemHostAlloc": MemoryKind.PINNED,
    "cuMemHostRegister_v2": MemoryKind.REGISTERED,
}


def _allocated(call: Call, address: int, size: int, stream: int | None = None) -> None:
    kind = _KINDS.get(call.name, MemoryKind.DEVICE)
    call.trace.note_host_access(kind)
    span, queue = call.allocate(kind, address, size), None if stream is None else call.stream(stream)
    if queue:
        call.process.pooled.add(span.id)
    call.record(CallKind.ALLOCATE, queue, allocation=span.id, target=address, bytes=size)


# What is mapped into a reserved range counts as one allocation, since a tensor may span several mappings.
@WATCHES.after("QQ", "cuMemAlloc_v2", "cuMemAllocManaged", "cuMemAllocHost_v2", "cuMemHostAlloc", "cuMemAddressReserve")
@WATCHES.after("QQQ", "cuMemAllocAsync")
def allocate(call: Call, result: int, size: int, stream: int | None = None) -> None:
    _allocated(call, call.word(result), size, stream)


@WATCHES.after("QQQQ", "cuMemAllocFromPoolAsync")
def allocate_from_pool(call: Call, result: int, size: int, pool: int, stream: int) -> None:
    _allocated(call, call.word(result), size, stream)


@WATCHES.after("QQQQ", "cuMemAllocPitch_v2")
def allocate_rows(call: Call, result: int, pitch: int, width: int, rows: int) -> None:
    _allocated(call, call.word(result), call.word(pitch) * rows)


@WATCHES.after("QQ", "cuMemHostRegister_v2")
def register(call: Call, address: int, size: int) -> None:
    _allocated(call, address, size)


@WATCHES.after("QQQQ", "cuModuleGetGlobal_v2", "cuLibraryGetGlobal", "cuLibraryGetManaged")
def find_variable(call: Call, address: int, size: int, module: int, name: int) -> None:
    if address and size and not call.process.spans.find(start := call.word(address)):
        call.allocate(MemoryKind.VARIABLE, start, call.word(size), variable_name(call.link.read_string(name)))


@WATCHES.after("Q", "cuIpcOpenMemHandle", "cuIpcOpenMemHandle_v2")
def open_shared(call: Call, result: int) -> None:
    call.trace.add_unchecked("races between processes that share device memory")
    _allocated(call, *call.driver.range("cuMemGetAddressRange_v2", call.word(result)))


# Once the driver has freed an address, another thread may be handed it before this one is heard again.
@WATCHES.before("Q", "cuMemFree_v2", "cuMemFreeHost", "cuMemHostUnregister", "cuMemAddressFree")
@WATCHES.before("QQ", "cuMemFreeAsync")
def free(call: Call, address: int, stream: int | None = None) -> None:
    span, queue = call.process.spans.find(address), None if stream is None else call.stream(stream)
    if span is None or span.address != address or queue in call.process.captures:
        return
    if queue is None and free_waits_for_device(span.id in call.process.pooled):
        call.record(CallKind.SYNC_DEVICE)
    call.process.pooled.discard(span.id)
    call.process.spans.live.remove(span)
    call.record(CallKind.FREE, queue, allocation=span.id, target=address, bytes=span.end - address)


@dataclass(frozen=True)
class Transfer:
    """A copy, or a memset if it has no source."""

    target: int
    source: int | None
    width: int
    rows: int = 1
    target_pitch: int = 0
    source_pitch: int = 0

    def record(self, call: Call, stream: Stream, **columns: object) -> None:
        """A side that is no allocation is the host's pageable memory."""
        sides = {"target": self.target, "source": self.source}
        known = {name: at for name, at in sides.items() if at is not None and call.process.spans.find(at)}
        pitches = {"target_pitch": self.target_pitch or self.width, "source_pitch": self.source_pitch or self.width}
        kind = CallKind.SET if self.source is None else CallKind.COPY
        if self.width and self.rows:
            call.record(kind, stream, **known, **pitches, **columns, bytes=self.width, rows=self.rows)

    def wait(self, call: Call, synchronous: bool) -> Wait:
        def location(address: int, named_device: bool) -> Location:
            span = call.process.spans.find(address)
            return location_of(span.kind if span else None, named_device)

        if not (self.width and self.rows):
            return Wait.NOTHING
        if self.source is None:
            return memset_wait(location(self.target, named_device=True), synchronous)
        target, source = location(self.target, "toD" in call.name), location(self.source, "Dto" in call.name)
        return copy_wait(target, source, synchronous)


def transfers_of(copy: Any) -> list[Transfer] | None:
    """One for each slice of a CUDA_MEMCPY2D or CUDA_MEMCPY3D. None if a side is an array."""

    def side(name: str, depth: int) -> int:
        def get(field: str) -> int:
            return int(getattr(copy, name + field, 0))

        base = get("Host") if get("MemoryType") == CONSTANTS["CU_MEMORYTYPE_HOST"] else get("Device")
        return base + ((get("Z") + depth) * get("Height") + get("Y")) * get("Pitch") + get("XInBytes")

    if CONSTANTS["CU_MEMORYTYPE_ARRAY"] in (copy.srcMemoryType, copy.dstMemoryType):
        return None
    shape = (copy.WidthInBytes, copy.Height, copy.dstPitch, copy.srcPitch)
    return [Transfer(side("dst", z), side("src", z), *shape) for z in range(getattr(copy, "Depth", 1))]


def _transferred(call: Call, transfers: list[Transfer] | None, handle: int | None) -> None:
    """`handle` is None for the calls that are not Async."""
    if transfers is None:
        unsupported(call)
        return
    stream, synchronous = call.stream(handle or 0), handle is None
    wait = transfers[0].wait(call, synchronous) if transfers else Wait.NOTHING
    if wait == Wait.EARLIER_WORK:
        call.record(CallKind.SYNC_STREAM, stream)
    serialized = synchronous and "Peer" in call.name
    for transfer in transfers:
        transfer.record(call, stream, staged=wait == Wait.EARLIER_WORK or None, serialized=serialized or None)
    if wait == Wait.OWN_WORK:
        call.record(CallKind.SYNC_STREAM, stream)


@WATCHES.after("QQQ", "cuMemcpy", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2", "cuMemcpyDtoD_v2")
@WATCHES.after("QQQQ", "cuMemcpyAsync", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2")
def copy(call: Call, target: int, source: int, size: int, stream: int | None = None) -> None:
    _transferred(call, [Transfer(target, source, size)], stream)


@WATCHES.after("QQQQQ", "cuMemcpyPeer")
@WATCHES.after("QQQQQQ", "cuMemcpyPeerAsync")
def copy_to_peer(call: Call, target: int, _: int, source: int, __: int, size: int, stream: int | None = None) -> None:
    copy(call, target, source, size, stream)


@WATCHES.after("Q", "cuMemcpy2D_v2", "cuMemcpy2DUnaligned_v2", "cuMemcpy3D_v2")
@WATCHES.after("QQ", "cuMemcpy2DAsync_v2", "cuMemcpy3DAsync_v2")
def copy_rows(call: Call, description: int, stream: int | None = None) -> None:
    _transferred(call, transfers_of(call.struct(COPY_3D if "3D" in call.name else COPY_2D, description)), stream)


def _watch_memsets(bits: int, letter: str) -> None:
    @WATCHES.after(f"Q{letter}Q", f"cuMemsetD{bits}_v2")
    @WATCHES.after(f"Q{letter}QQ", f"cuMemsetD{bits}Async")
    def fill(call: Call, target: int, value: int, count: int, stream: int | None = None) -> None:
        _transferred(call, [Transfer(target, None, count * bits // 8)], stream)

    @WATCHES.after(f"QQ{letter}QQ", f"cuMemsetD2D{bits}_v2")
    @WATCHES.after(f"QQ{letter}QQQ", f"cuMemsetD2D{bits}Async")
    def fill_rows(
        call: Call, target: int, pitch: int, _: int, width: int, rows: int, stream: int | None = None
    ) -> None:
        _transferred(call, [Transfer(target, None, width * bits // 8, rows, pitch)], stream)


for _bits, _letter in ((8, "B"), (16, "H"), (32, "I")):
    _watch_memsets(_bits, _letter)


@WATCHES.after("QQIQ", "cuMemPrefetchAsync")
@WATCHES.after("QQQIQ", "cuMemPrefetchAsync_v2")
def prefetch(call: Call, *arguments: int) -> None:
    call.record(CallKind.MARKER, call.stream(arguments[-1]))


@WATCHES.after("Q", "cuStreamSynchronize", "cuStreamQuery")
def wait_for_stream(call: Call, stream: int) -> None:
    call.record(CallKind.SYNC_STREAM, call.stream(stream))


@WATCHES.after("", "cuCtxSynchronize", "cuCtxSynchronize_v2", "cuCtxDestroy_v2", "cuDevicePrimaryCtxReset_v2")
def wait_for_device(call: Call) -> None:
    call.record(CallKind.SYNC_DEVICE)


@WATCHES.after("Q", "cuEventSynchronize", "cuEventQuery")
def wait_for_event(call: Call, event: int) -> None:
    call.record(CallKind.SYNC_EVENT, event=call.event(event))


@WATCHES.after("QQ", "cuEventRecord", "cuEventRecordWithFlags")
def record_event(call: Call, handle: int, stream: int) -> None:
    captures, event, queue = call.process.captures, call.event(handle), call.stream(stream)
    captures.pop(event, None)
    if queue in captures:
        captures[event] = captures[queue]
    call.record(CallKind.RECORD_EVENT, queue, event=event)


@WATCHES.after("QQ", "cuStreamWaitEvent")
def await_event(call: Call, stream: int, handle: int) -> None:
    captures, event, queue = call.process.captures, call.event(handle), call.stream(stream)
    if event in captures:
        captures[queue] = captures[event]
    call.record(CallKind.WAIT_EVENT, queue, event=event)


@WATCHES.after("", "cuLaunchHostFunc", "cuStreamAddCallback")
def call_host_function(call: Call) -> None:
    call.trace.add_unchecked(HOST_FUNCTIONS)


@WATCHES.before("Q", "cuStreamDestroy_v2")
def destroy_stream(call: Call, stream: int) -> None:
    call.process.streams.pop(stream, None)


@WATCHES.before("Q", "cuEventDestroy_v2")
def destroy_event(call: Call, event: int) -> None:
    call.process.events.pop(event, None)


@WATCHES.after("Q", "cuStreamBeginCapture", "cuStreamBeginCapture_v2", "cuStreamBeginCaptureToGraph")
def begin_capture(call: Call, stream: int) -> None:
    call.process.captures[call.stream(stream)] = call.stream(stream)


# A capture ends even if this call fails.
@WATCHES.before("Q", "cuStreamEndCapture")
def end_capture(call: Call, stream: int) -> None:
    captures, origin = call.process.captures, call.stream(stream)
    for member in [member for member, start in captures.items() if start == origin]:
        del captures[member]


@WATCHES.after("", "cuLaunch", "cuLaunchGrid", "cuLaunchGridAsync", "cuLaunchCooperativeKernelMultiDevice")
@WATCHES.after("", "cuMemcpyBatchAsync", "cuMemcpyBatchAsync_v2", "cuMemcpy3DBatchAsync", "cuMemcpy3DBatchAsync_v2")
@WATCHES.after("", "cuMemcpy3DPeer", "cuMemcpy3DPeerAsync", "cuMemBatchDecompressAsync")
@WATCHES.after("", "cuMemcpyAtoD_v2", "cuMemcpyDtoA_v2", "cuCtxRecordEvent", "cuCtxWaitEvent")
@WATCHES.after("", "cuGreenCtxRecordEvent", "cuGreenCtxWaitEvent", "cuWaitExternalSemaphoresAsync")
@WATCHES.after("", *(f"cuStream{name}Value{bits}_v2" for name in ("Wait", "Write") for bits in (32, 64)))
@WATCHES.after("", "cuStreamBatchMemOp_v2")
def unsupported(call: Call) -> None:
    call.gap(f"the program called {call.name} in a way that is not traced")
