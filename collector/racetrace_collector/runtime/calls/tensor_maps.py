"""Tensor maps."""

import numpy as np

from racetrace_collector.executor.engines.numbers import BITS
from racetrace_collector.runtime.errors import require
from racetrace_collector.runtime.registry import Int, api
from racetrace_collector.runtime.state import Call
from racetrace_collector.tensor_map import ELEMENT_TYPES, TENSOR_MAP

_ELEMENT_TYPES = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12, 13, 14, 15)
"""CUtensorMapDataType in the numbering of PTX."""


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
