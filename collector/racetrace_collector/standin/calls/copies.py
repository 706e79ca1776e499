"""Copies and memsets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from racetrace_collector.cuda.blocking import Location, Wait, copy_wait, location_of, memset_wait
from racetrace_collector.cuda.graph import NodeType, Work
from racetrace_collector.recording.memory_kinds import MemoryKind
from racetrace_collector.standin.call import Call
from racetrace_collector.standin.calls.registration import find_variable
from racetrace_collector.standin.errors import Code, require
from racetrace_collector.standin.registry import Extent, Int, Pitched, Unsigned, api
from racetrace_collector.standin.state import SYNC_MEMOPS, Stream
from racetrace_trace.vocabulary import CallKind

_HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE, _DEFAULT = 1, 2, 3, 4
_IN_HOST, _IN_ARRAY = 1, 3
"""CUmemorytype."""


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
    location: Location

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
    location = location_of(allocation.kind if allocation and data is not None else None, on_device)
    return _Side(call, address, pitch, width, rows, None if registered else data, data is not None, location)


def _move(to: _Side, origin: _Side) -> None:
    for row in range(to.rows):
        if origin.data is not None:
            to.write(row, origin.view(row))
        elif to.data is not None:
            origin.read(row, to.view(row))
        else:
            origin.read(row, buffer := np.empty(to.width, np.uint8))
            to.write(row, buffer)


def _wait(call: Call, usual: Wait, synchronous: bool) -> Wait:
    if call.placement:
        return Wait.NOTHING
    return Wait.OWN_WORK if synchronous and call.process.flags & SYNC_MEMOPS else usual


class Corner(NamedTuple):
    """Where a box of bytes starts, and the distances between its rows and its slices."""

    address: int
    pitch: int
    slice: int = 0


def _corner(pointer: int, x: int, y: int, z: int, pitch: int, height: int) -> Corner:
    return Corner(pointer + (z * height + y) * pitch + x, pitch, pitch * height)


@dataclass(frozen=True)
class Copy(Work):
    type = NodeType.COPY
    target: Corner
    source: Corner
    width: int
    rows: int = 1
    depth: int = 1
    direction: int = _DEFAULT
    synchronous: bool = False
    serialized: bool = False
    """It follows all earlier work on the device, and precedes all later work."""
    read_ahead: bool = False
    """The trace has its read of the source already."""

    def __post_init__(self) -> None:
        require(0 <= self.direction <= _DEFAULT, Code.InvalidMemcpyDirection)

    def _slices(self, call: Call) -> Iterator[tuple[_Side, _Side]]:
        """The target and the source of each."""
        to_device = self.direction in (_HOST_TO_DEVICE, _DEVICE_TO_DEVICE)
        from_device = self.direction in (_DEVICE_TO_HOST, _DEVICE_TO_DEVICE)
        for z in range(self.depth if self.width and self.rows else 0):
            to, origin = (
                _side(call, corner.address + z * corner.slice, corner.pitch, self.width, self.rows, on_device)
                for corner, on_device in ((self.target, to_device), (self.source, from_device))
            )
            yield to, origin

    def usual_wait(self, call: Call) -> Wait:
        for to, origin in self._slices(call):
            return copy_wait(to.location, origin.location, self.synchronous)
        return Wait.NOTHING

    def run(self, call: Call, stream: Stream) -> None:
        wait = _wait(call, self.usual_wait(call), self.synchronous)
        if wait == Wait.EARLIER_WORK:
            call.synchronize(CallKind.SYNC_STREAM, stream)
        elif wait == Wait.OWN_WORK:
            call.catch_up()
        for to, origin in self._slices(call):
            _move(to, origin)
            call.record(
                CallKind.COPY,
                stream,
                serialized=self.serialized,
                staged=wait == Wait.EARLIER_WORK or None,
                target=to.address if to.known else None,
                source=origin.address if origin.known and not self.read_ahead else None,
                bytes=self.width,
                rows=self.rows,
                target_pitch=to.pitch,
                source_pitch=origin.pitch,
            )
        if wait == Wait.OWN_WORK:
            call.record(CallKind.SYNC_STREAM, stream)


@dataclass(frozen=True)
class Set(Work):
    type = NodeType.SET
    target: Corner
    value: int
    element: int
    width: int
    """In elements."""
    rows: int = 1
    depth: int = 1
    synchronous: bool = False

    def __post_init__(self) -> None:
        require(self.element in (1, 2, 4, 8) and self.target.address % self.element == 0)

    def run(self, call: Call, stream: Stream) -> None:
        (address, pitch, step), size, kind = self.target, self.width * self.element, f"<u{self.element}"
        value = self.value % (1 << 8 * self.element)
        for z in range(self.depth if size and self.rows else 0):
            to = _side(call, address + z * step, pitch, size, self.rows, on_device=True)
            for row in range(self.rows):
                if to.data is None:
                    to.write(row, np.full(self.width, value, kind).view(np.uint8))
                else:
                    to.view(row).view(kind).fill(value)
            call.record(CallKind.SET, stream, target=to.address, bytes=size, rows=self.rows, target_pitch=pitch)
            if _wait(call, memset_wait(to.location, self.synchronous), self.synchronous) == Wait.OWN_WORK:
                call.synchronize(CallKind.SYNC_STREAM, stream)


def _submit(call: Call, work: Copy | Set, stream: int) -> None:
    """A call that is not Async has no stream argument, and leaves garbage in its place."""
    if "Async" in call.name:
        call.submit(call.stream(stream), work)
    else:
        call.submit(call.stream(0), replace(work, synchronous=True))


def linear_copy(call: Call, target: int, source: int, size: int, kind: Int) -> Copy:
    return Copy(Corner(target, size), Corner(source, size), size, direction=kind)


def _in_symbol(call: Call, symbol: int, offset: int, size: int) -> int:
    variable = find_variable(call, symbol)
    require(offset + size <= len(variable.data))
    return variable.address + offset


def copy_into_symbol(call: Call, symbol: int, source: int, size: int, offset: int, kind: Int) -> Copy:
    return linear_copy(call, _in_symbol(call, symbol, offset, size), source, size, kind)


def copy_out_of_symbol(call: Call, target: int, symbol: int, size: int, offset: int, kind: Int) -> Copy:
    return linear_copy(call, target, _in_symbol(call, symbol, offset, size), size, kind)


def _no_array(call: Call, found: object) -> None:
    if found:
        raise call.refuse(f"the program called {call.name} on a CUDA array, which is not supported")


def _driver_copy(call: Call, sides: list[tuple[int, ...]], *extent: int) -> Copy:
    """Each side, the source first, is x, y, z, a CUmemorytype, a host and a device pointer, a pitch and a height."""
    _no_array(call, any(side[3] == _IN_ARRAY for side in sides))
    source, target = (
        _corner(host if kind == _IN_HOST else device, x, y, z, pitch or extent[0], height or extent[1])
        for x, y, z, kind, host, device, pitch, height in sides
    )
    width, rows, depth = extent
    return Copy(target, source, width, rows, depth)


def volume_copy(call: Call, parameters: int) -> Copy:
    """From a cudaMemcpy3DParms, or the driver's CUDA_MEMCPY3D."""
    if call.driver:
        words = call.get(parameters, "3Q8xi4x2Q16x2Q" * 2 + "3Q")
        return _driver_copy(call, [words[:8], words[8:16]], *words[16:])
    words = call.get(parameters, "19Qi")
    _no_array(call, words[0] or words[8])
    source, target = (
        _corner(pointer, x, y, z, pitch, height) for _, x, y, z, pointer, pitch, _, height in (words[:8], words[8:16])
    )
    width, rows, depth, kind = words[16:]
    return Copy(target, source, width, rows, depth, kind)


@api("cudaMemcpy", "cudaMemcpyAsync")
def copy(call: Call, target: int, source: int, size: int, kind: Int, stream: int) -> None:
    _submit(call, linear_copy(call, target, source, size, kind), stream)


@api(
    *("cuMemcpy", "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2", "cuMemcpyDtoD_v2"),
    *("cuMemcpyAsync", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"),
)
def copy_by_name(call: Call, target: int, source: int, size: int, stream: int) -> None:
    kinds = {"HtoD": _HOST_TO_DEVICE, "DtoH": _DEVICE_TO_HOST, "DtoD": _DEVICE_TO_DEVICE}
    copy(call, target, source, size, kinds.get(call.name.removeprefix("cuMemcpy")[:4], _DEFAULT), stream)


@api(*(f"cuStreamWriteValue{bits}{form}" for bits in (32, 64) for form in ("", "_v2")))
def write_value(call: Call, stream: int, target: int, value: int) -> None:
    size = 4 if "32" in call.name else 8
    call.submit(call.stream(stream), Set(Corner(target, 0), value, size, 1))


@api("cudaMemcpyPeer", "cudaMemcpyPeerAsync")
def copy_to_peer(call: Call, target: int, to: Int, source: int, origin: Int, size: int, stream: int) -> None:
    require(to == origin == 0, Code.InvalidDevice)
    work = linear_copy(call, target, source, size, _DEVICE_TO_DEVICE)
    _submit(call, replace(work, serialized="Async" not in call.name), stream)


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
    _submit(call, Copy(Corner(target, target_pitch), Corner(source, source_pitch), width, rows, 1, kind), stream)


@api("cuMemcpy2D_v2", "cuMemcpy2DUnaligned_v2", "cuMemcpy2DAsync_v2")
def copy_described_rows(call: Call, parameters: int, stream: int) -> None:
    words = call.get(parameters, "2Qi4x2Q8xQ" * 2 + "2Q")
    sides = [(x, y, 0, *rest, 0) for x, y, *rest in (words[:6], words[6:12])]
    _submit(call, _driver_copy(call, sides, *words[12:], 1), stream)


@api("cudaMemcpy3D", "cudaMemcpy3DAsync", "cuMemcpy3D_v2", "cuMemcpy3DAsync_v2")
def copy_volume(call: Call, parameters: int, stream: int) -> None:
    _submit(call, volume_copy(call, parameters), stream)


@api("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync")
def copy_to_symbol(call: Call, symbol: int, source: int, size: int, offset: int, kind: Int, stream: int) -> None:
    _submit(call, copy_into_symbol(call, symbol, source, size, offset, kind), stream)


@api("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync")
def copy_from_symbol(call: Call, target: int, symbol: int, size: int, offset: int, kind: Int, stream: int) -> None:
    _submit(call, copy_out_of_symbol(call, target, symbol, size, offset, kind), stream)


@api(
    *("cudaMemset2D", "cudaMemset2DAsync"),
    *(f"cuMemsetD2D{bits}{form}" for bits in (8, 16, 32) for form in ("_v2", "Async")),
)
def set_rows(call: Call, target: int, pitch: int, value: Unsigned, width: int, rows: int, stream: int) -> None:
    element = 4 if "D32" in call.name else 2 if "D16" in call.name else 1
    _submit(call, Set(Corner(target, pitch), value, element, width, rows), stream)


@api("cudaMemset", "cudaMemsetAsync", *(f"cuMemsetD{bits}{form}" for bits in (8, 16, 32) for form in ("_v2", "Async")))
def set_elements(call: Call, target: int, value: Unsigned, count: int, stream: int) -> None:
    set_rows(call, target, 0, value, count, 1, stream)


@api("cudaMemset3D", "cudaMemset3DAsync")
def set_volume(call: Call, pointer: Pitched, value: Unsigned, extent: Extent, stream: int) -> None:
    target, pitch, _, height = pointer
    _submit(call, Set(Corner(target, pitch, pitch * height), value, 1, *extent), stream)
