"""The part of the driver API that runtime programs reach for: tensor maps."""

import re

import numpy as np

from racetrace_collector.executor.engines.numbers import BITS
from racetrace_collector.runtime.errors import Code, require
from racetrace_collector.runtime.registry import Int, api
from racetrace_collector.runtime.state import Call
from racetrace_collector.tensor_map import ELEMENT_TYPES, TENSOR_MAP

_ELEMENT_TYPES = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12, 13, 14, 15)
"""CUtensorMapDataType in the numbering of PTX."""
_SYMBOL_NOT_FOUND = 1


@api("cuInit", needs_device=False)
def initialize(call: Call) -> None:
    """There is nothing to set up."""


@api("cuGetErrorString", "cuGetErrorName", needs_device=False)
def describe_error(call: Call, value: Int, out: int) -> None:
    code = next((code for code in Code if code == value), Code.Unknown)
    name = "CUDA_SUCCESS" if code == Code.Success else "CUDA_ERROR" + re.sub("(?=[A-Z])", "_", code.name).upper()
    call.put(out, "Q", call.text(name if "Name" in call.name else code.text))


@api("cudaGetDriverEntryPointByVersion", needs_device=False)
def entry_point_by_version(call: Call, name: int, out: int, version: Int, flags: int, status: int) -> None:
    require(name)
    address = call.channel.find_symbol(name)
    call.put(out, "Q", address)
    if status:
        call.put(status, "i", 0 if address else _SYMBOL_NOT_FOUND)


@api("cudaGetDriverEntryPoint", needs_device=False)
def entry_point(call: Call, name: int, out: int, flags: int, status: int) -> None:
    entry_point_by_version(call, name, out, 0, flags, status)


@api("cuTensorMapEncodeTiled", needs_device=False)
def encode_tiled(
    call: Call,
    out: int,
    kind: Int,
    rank: Int,
    address: int,
    dims: int,
    strides: int,
    box: int,
    steps: int,
    interleave: Int,
    swizzle: Int,
    promotion: Int,
    fill: Int,
) -> None:
    """Applies the documented requirements, so that a map which a driver would refuse is refused here."""
    require(out and out % 64 == 0 and 0 < rank <= 5 and 0 <= kind < len(_ELEMENT_TYPES) and address % 16 == 0)
    require(
        dims
        and box
        and steps
        and (strides or rank == 1)
        and 0 <= swizzle <= 6
        and 0 <= interleave <= 2
        and fill in (0, 1)
    )
    sizes, extents, skips = (
        call.channel.unpack(f"{rank}{code}", at) for code, at in (("Q", dims), ("I", box), ("I", steps))
    )
    pitches = call.channel.unpack(f"{rank - 1}Q", strides) if rank > 1 else ()
    require(
        all(0 < n < 1 << 32 for n in sizes) and all(0 < n <= 256 for n in extents) and all(0 < n <= 8 for n in skips)
    )
    require(all(pitch % 16 == 0 and pitch < 1 << 40 for pitch in pitches))
    element, mode = _ELEMENT_TYPES[kind], min(swizzle, 3)
    if element < len(ELEMENT_TYPES) and not interleave:
        row = extents[0] * BITS[ELEMENT_TYPES[element]] // 8
        require(row % 16 == 0 and (not swizzle or row <= 16 << mode))
    encoded = np.zeros(1, TENSOR_MAP)
    arrays = (np.pad(np.array(values, np.int64), (0, 5 - len(values))) for values in (pitches, sizes, extents, skips))
    encoded[0] = (address, *arrays, rank - 1, element, interleave, mode, swizzle - mode, fill)
    call.channel.write(out, encoded.tobytes())


@api("cuTensorMapReplaceAddress", needs_device=False)
def replace_address(call: Call, encoded: int, address: int) -> None:
    require(address % 16 == 0)
    call.put(encoded, "Q", address)
