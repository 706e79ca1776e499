"""Allocating, registering and describing memory."""

import numpy as np

from racetrace_collector.executor.memory import MAX_ALLOCATION, Allocation, MemoryKind
from racetrace_collector.runtime.calls.registration import HOST_ACCESSES, find_variable
from racetrace_collector.runtime.errors import Code, CudaError, require
from racetrace_collector.runtime.properties import TOTAL_MEMORY
from racetrace_collector.runtime.registry import Extent, Int, api
from racetrace_collector.runtime.state import Call, Stream
from racetrace_trace.vocabulary import CallKind

_PITCH = 512
_POINTER_TYPES = {MemoryKind.PINNED: 1, MemoryKind.REGISTERED: 1, MemoryKind.MANAGED: 3}
_DEVICE_TYPE = 2


def _allocate(call: Call, size: int, kind: MemoryKind, stream: Stream | None = None) -> int:
    if size == 0:
        return 0
    try:
        require(size <= TOTAL_MEMORY, Code.MemoryAllocation)
        allocation = call.device.memory.allocate(size, kind)
    except MemoryError:
        raise CudaError(Code.MemoryAllocation) from None
    if kind != MemoryKind.DEVICE:
        call.share_host_memory()
        call.device.writer.add_unchecked(HOST_ACCESSES.format(kind))
    call.process.owned.add(allocation)
    call.record(CallKind.ALLOCATE, stream, allocation=allocation.id, target=allocation.address, bytes=size)
    return allocation.address


def release(call: Call, allocation: Allocation, stream: Stream | None = None) -> None:
    call.process.owned.remove(allocation)
    call.device.memory.free(allocation)
    call.record(CallKind.FREE, stream, allocation=allocation.id, target=allocation.address, bytes=len(allocation.data))


def _owned(call: Call, address: int, *kinds: MemoryKind) -> Allocation:
    allocation = call.device.memory.find(address)
    if allocation not in call.process.owned or allocation.address != address or allocation.kind not in kinds:
        raise CudaError(Code.InvalidValue)
    return allocation


@api("cudaMalloc")
def allocate_device(call: Call, out: int, size: int) -> None:
    call.put(out, "Q", _allocate(call, size, MemoryKind.DEVICE))


@api("cudaMallocAsync")
def allocate_in_stream(call: Call, out: int, size: int, stream: int) -> None:
    call.put(out, "Q", _allocate(call, size, MemoryKind.DEVICE, call.stream(stream)))


@api("cudaMallocManaged")
def allocate_managed(call: Call, out: int, size: int) -> None:
    call.put(out, "Q", _allocate(call, size, MemoryKind.MANAGED))


@api("cudaMallocHost", "cudaHostAlloc")
def allocate_pinned(call: Call, out: int, size: int) -> None:
    call.put(out, "Q", _allocate(call, size, MemoryKind.PINNED))


@api("cudaMallocPitch")
def allocate_rows(call: Call, out: int, pitch_out: int, width: int, height: int) -> None:
    pitch = width + -width % _PITCH
    call.put(out, "Q", _allocate(call, pitch * height, MemoryKind.DEVICE))
    call.put(pitch_out, "Q", pitch)


@api("cudaMalloc3D")
def allocate_volume(call: Call, out: int, extent: Extent) -> None:
    width, height, depth = extent
    pitch = width + -width % _PITCH
    call.put(out, "4Q", _allocate(call, pitch * height * depth, MemoryKind.DEVICE), pitch, width, height)


@api("cudaFree", "cudaFreeHost")
def free(call: Call, address: int) -> None:
    if address:
        kinds = [MemoryKind.PINNED] if call.name == "cudaFreeHost" else [MemoryKind.DEVICE, MemoryKind.MANAGED]
        allocation = _owned(call, address, *kinds)
        call.synchronize(CallKind.SYNC_DEVICE)
        release(call, allocation)


@api("cudaFreeAsync")
def free_in_stream(call: Call, address: int, stream: int) -> None:
    if address:
        release(call, _owned(call, address, MemoryKind.DEVICE), call.stream(stream))


@api("cudaHostRegister")
def register_host(call: Call, address: int, size: int) -> None:
    require(address and 0 < size <= MAX_ALLOCATION and not call.device.memory.owns(address))
    require(not call.device.memory.overlaps(address, size), Code.HostMemoryAlreadyRegistered)
    allocation = call.device.memory.adopt(address, np.zeros(size, np.uint8), MemoryKind.REGISTERED)
    call.process.owned.add(allocation)
    call.device.writer.add_unchecked(HOST_ACCESSES.format(MemoryKind.REGISTERED))
    call.record(CallKind.ALLOCATE, allocation=allocation.id, target=address, bytes=size)


@api("cudaHostUnregister")
def unregister_host(call: Call, address: int) -> None:
    require(call.device.memory.find(address), Code.HostMemoryNotRegistered)
    allocation = _owned(call, address, MemoryKind.REGISTERED)
    call.synchronize(CallKind.SYNC_DEVICE)
    release(call, allocation)


@api("cudaHostGetDevicePointer")
def device_pointer(call: Call, out: int, address: int) -> None:
    allocation = call.device.memory.find(address)
    require(allocation and allocation.kind in _POINTER_TYPES)
    call.put(out, "Q", address)


@api("cudaPointerGetAttributes")
def pointer_attributes(call: Call, out: int, address: int) -> None:
    if allocation := call.device.memory.find(address):
        kind = _POINTER_TYPES.get(allocation.kind, _DEVICE_TYPE)
        call.put(out, "iiQQ", kind, 0, address, 0 if kind == _DEVICE_TYPE else address)
    else:
        call.put(out, "iiQQ", 0, -2, 0, address)


@api("cudaMemGetInfo")
def memory_info(call: Call, free_out: int, total_out: int) -> None:
    used = sum(len(allocation.data) for allocation in call.process.owned if allocation.kind == MemoryKind.DEVICE)
    call.put(free_out, "Q", max(0, TOTAL_MEMORY - used))
    call.put(total_out, "Q", TOTAL_MEMORY)


@api("cudaGetSymbolAddress")
def symbol_address(call: Call, out: int, symbol: int) -> None:
    call.put(out, "Q", find_variable(call, symbol).address)


@api("cudaGetSymbolSize")
def symbol_size(call: Call, out: int, symbol: int) -> None:
    call.put(out, "Q", len(find_variable(call, symbol).data))


@api("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def default_pool(call: Call, out: int, device: Int) -> None:
    require(device == 0, Code.InvalidDevice)
    call.put(out, "Q", 1)
