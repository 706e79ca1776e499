"""Copies and memsets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from racetrace_collector.executor.memory import MemoryKind
from racetrace_collector.runtime.calls.registration import find_variable
from racetrace_collector.runtime.errors import Code, require
from racetrace_collector.runtime.registry import Extent, Int, Pitched, api
from racetrace_collector.runtime.state import Call
from racetrace_trace.vocabulary import CallKind

_HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE, _DEFAULT = 1, 2, 3, 4
_HOST_KINDS = (MemoryKind.PINNED, MemoryKind.REGISTERED, MemoryKind.MANAGED)


@dataclass(frozen=True)
class _Side:
    """Rows of bytes, in simulated memory or else in the program's own."""

    call: Call
    address: int
    pitch: int
    width: int
    rows: int
    data: NDArray[np.uint8] | None
    known: bool
    on_host: bool

    def read(self, row: int, target: NDArray[np.uint8]) -> None:
        if self.data is None:
            self.call.channel.read_into(self.address + row * self.pitch, target)
        else:
            target[:] = self.view(row)

    def write(self, row: int, source: NDArray[np.uint8]) -> None:
        if self.data is None:
            self.call.channel.write(self.address + row * self.pitch, source)
        else:
            self.view(row)[:] = source

    def view(self, row: int) -> NDArray[np.uint8]:
        assert self.data is not None
        return self.data[row * self.pitch :][: self.width]


def _side(call: Call, address: int, pitch: int, width: int, rows: int, on_device: bool) -> _Side:
    memory = call.device.memory
    require(rows == 1 or pitch >= width, Code.InvalidPitchValue)
    allocation, data = memory.find(address), memory.bytes_at(address, pitch * (rows - 1) + width)
    registered = allocation is not None and allocation.kind == MemoryKind.REGISTERED
    if data is None and (not address or on_device or memory.owns(address)):
        reason = f"{call.name} failed: {width * rows} bytes at {address:#x} are not within one live allocation"
        raise call.refuse(reason, Code.InvalidValue)
    on_host = allocation is None or allocation.kind in _HOST_KINDS
    return _Side(call, address, pitch, width, rows, None if registered else data, data is not None, on_host)


def _copy(
    call: Call, target: tuple[int, int], source: tuple[int, int], width: int, rows: int, kind: int, handle: int | None
) -> None:
    """`target` and `source` are an address and a pitch. `handle` is None for the calls that are not Async."""
    require(0 <= kind <= _DEFAULT, Code.InvalidMemcpyDirection)
    stream = call.stream(handle or 0)
    if width == 0 or rows == 0:
        return
    to = _side(call, *target, width, rows, kind in (_HOST_TO_DEVICE, _DEVICE_TO_DEVICE))
    origin = _side(call, *source, width, rows, kind in (_DEVICE_TO_HOST, _DEVICE_TO_DEVICE))
    # The documented synchronisation behaviour: only copies that the host could not otherwise see complete wait.
    waits = not to.known or (handle is None and (to.on_host or origin.on_host))
    if waits:
        call.flush_output()
        call.check_device(observe=True)
    for row in range(rows):
        if origin.data is not None:
            to.write(row, origin.view(row))
        elif to.data is not None:
            origin.read(row, to.view(row))
        else:
            origin.read(row, buffer := np.empty(width, np.uint8))
            to.write(row, buffer)
    addresses = {name: side.address if side.known else None for name, side in (("target", to), ("source", origin))}
    call.record(
        CallKind.COPY, stream, **addresses, bytes=width, rows=rows, target_pitch=to.pitch, source_pitch=origin.pitch
    )
    if waits:
        call.record(CallKind.SYNC_STREAM, stream)


def _handle(call: Call, stream: int) -> int | None:
    """A call without a stream argument leaves garbage in its place."""
    return stream if call.name.endswith("Async") else None


@api("cudaMemcpy", "cudaMemcpyAsync")
def copy(call: Call, target: int, source: int, size: int, kind: Int, stream: int) -> None:
    _copy(call, (target, size), (source, size), size, 1, kind, _handle(call, stream))


@api("cudaMemcpy2D", "cudaMemcpy2DAsync")
def copy_rows(
    call: Call,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    rows: int,
    kind: Int,
    stream: int,
) -> None:
    _copy(call, (target, target_pitch), (source, source_pitch), width, rows, kind, _handle(call, stream))


@api("cudaMemcpy3D", "cudaMemcpy3DAsync")
def copy_volume(call: Call, parameters: int, stream: int) -> None:
    require(parameters)
    words = call.channel.unpack("19Qi", parameters)
    width, rows, depth, kind = words[16:]
    if words[0] or words[8]:
        raise call.refuse(f"the program called {call.name} on a CUDA array, which is not supported")
    for z in range(depth):
        source, target = (
            (pointer + (first_slice + z) * pitch * height + y * pitch + x, pitch)
            for _, x, y, first_slice, pointer, pitch, _, height in (words[:8], words[8:16])
        )
        _copy(call, target, source, width, rows, kind, _handle(call, stream))


def _in_symbol(call: Call, symbol: int, offset: int, size: int) -> tuple[int, int]:
    variable = find_variable(call, symbol)
    require(offset + size <= len(variable.data))
    return variable.address + offset, size


@api("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
def copy_to_symbol(call: Call, symbol: int, source: int, size: int, offset: int, kind: Int, stream: int) -> None:
    _copy(call, _in_symbol(call, symbol, offset, size), (source, size), size, 1, kind, _handle(call, stream))


@api("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
def copy_from_symbol(call: Call, target: int, symbol: int, size: int, offset: int, kind: Int, stream: int) -> None:
    _copy(call, (target, size), _in_symbol(call, symbol, offset, size), size, 1, kind, _handle(call, stream))


@api("cudaMemset2D", "cudaMemset2DAsync")
def set_rows(call: Call, target: int, pitch: int, value: Int, width: int, rows: int, stream: int) -> None:
    handle = _handle(call, stream)
    queue = call.stream(handle or 0)
    if width and rows:
        to = _side(call, target, pitch, width, rows, on_device=True)
        for row in range(rows):
            if to.data is None:
                to.write(row, np.full(width, value & 0xFF, np.uint8))
            else:
                to.view(row).fill(value & 0xFF)
        call.record(CallKind.SET, queue, target=target, bytes=width, rows=rows, target_pitch=pitch)
        if handle is None and to.on_host:
            call.synchronize(CallKind.SYNC_STREAM, queue)


@api("cudaMemset", "cudaMemsetAsync")
def set_bytes(call: Call, target: int, value: Int, size: int, stream: int) -> None:
    set_rows(call, target, size, value, size, 1, stream)


@api("cudaMemset3D", "cudaMemset3DAsync")
def set_volume(call: Call, pointer: Pitched, value: Int, extent: Extent, stream: int) -> None:
    (target, pitch, _, height), (width, rows, depth) = pointer, extent
    for z in range(depth):
        set_rows(call, target + z * pitch * height, pitch, value, width, rows, stream)
