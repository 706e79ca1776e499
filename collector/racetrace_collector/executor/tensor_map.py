"""The 128 bytes of a tensor map. The real encoding is opaque, so the stand-in driver and the executor use this."""

from collections.abc import Sequence

import numpy as np

TENSOR_MAP = np.dtype(
    {
        "names": [
            *("global_address", "global_stride", "global_dim", "box_dim", "element_stride"),
            *("rank", "elemtype", "interleave_layout", "swizzle_mode", "swizzle_atomicity", "fill_mode"),
        ],
        "formats": ["<u8", "(5,)<u8", "(5,)<u4", "(5,)<u2", "(5,)u1", *["u1"] * 6],
        # Libraries flip a bit in bytes 8 to 15 to work around old drivers, so those stay unused.
        "offsets": [0, 16, 56, 76, 86, *range(91, 97)],
        "itemsize": 128,
    }
)
"""The fields and values of tensormap.replace (ISA 9.7.9.28). `rank` counts from 0."""

ELEMENT_TYPES = (
    *("u8", "u16", "u32", "s32", "u64", "s64"),
    *("f16", "f32", "f32", "f64", "bf16", "tf32", "tf32", "u4", "u4"),
)
PADDED_U4 = 14
"""In shared memory, eight bytes of padding follow each sixteen of its elements."""
DRIVER_TYPES = (0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12, 13, 14, 15)
"""CUtensorMapDataType in the numbering of PTX."""


def encode_tensor_map(
    kind: int,
    address: int,
    sizes: Sequence[int],
    pitches: Sequence[int],
    box: Sequence[int],
    steps: Sequence[int],
    interleave: int,
    swizzle: int,
    fill: int,
) -> bytes:
    """Takes the arguments of cuTensorMapEncodeTiled."""
    encoded, mode = np.zeros(1, TENSOR_MAP), min(swizzle, 3)
    sizes = [min(size, (1 << 32) - 1) for size in sizes]  # No coordinate reaches the last element of 2^32.
    arrays = (np.pad(np.array(values, np.int64), (0, 5 - len(values))) for values in (pitches, sizes, box, steps))
    encoded[0] = (address, *arrays, len(sizes) - 1, DRIVER_TYPES[kind], interleave, mode, swizzle - mode, fill)
    return encoded.tobytes()
