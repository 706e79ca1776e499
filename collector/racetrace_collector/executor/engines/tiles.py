"""Where the elements of a tensor map's box lie, in global and in shared memory (ISA 5.5.3 and 5.5.7)."""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from racetrace_collector.executor.engines.numbers import BITS
from racetrace_collector.executor.request import Bytes, demand
from racetrace_collector.executor.tensor_map import ELEMENT_TYPES, PADDED_U4, TENSOR_MAP
from racetrace_collector.ptx.modifiers import UnsupportedError
from racetrace_collector.recording.regions import Indices
from racetrace_trace.vocabulary import Space

_ATOMS = {0: 16, 1: 32, 2: 32, 3: 64}
_FLIPPED = 2
"""This atomicity also swaps the halves of each 16 bytes, in odd rows."""
_MAX_BOX = 256
_WORD = 8
"""No swizzle or padding splits this many bytes, so elements move in such words where they are aligned."""
_NAN = {"f16": 0x7FF7, "bf16": 0x7FF7, "f32": 0x7FFFFFFF, "tf32": 0x7FFFFFFF, "f64": 0x7FFFFFFFFFFFFFFF}


def swizzle(addresses: Indices, width: int, atom: int = 16, base_offset: int = 0) -> Indices:
    """Pieces of `atom` bytes trade places within `width` bytes, by the number of their 128-byte row."""
    return addresses ^ ((addresses >> 7) - base_offset & width // atom - 1) * atom


@dataclass(frozen=True)
class Tile:
    type: str
    size: int
    """Bytes in an element, or in a word of several."""
    tensor: int
    """The address of the tensor."""
    sources: Indices
    inside: NDArray[np.bool_]
    slots: Indices
    """Each element's shared address."""
    fill: int


@lru_cache(256)
def _fields(encoded: bytes) -> dict[str, Any]:
    record = np.frombuffer(encoded, TENSOR_MAP)[0]
    return {name: record[name].tolist() for name in TENSOR_MAP.names or ()}


@lru_cache(64)
def _slots(shared: int, rows: int, count: int, size: int, padded: bool, mode: int, atomicity: int) -> Indices:
    width, spread, columns = 16 << mode, 1 + padded, size * np.arange(count)
    pitch = max(width if mode else 0, count * size * spread)
    slots = np.add.outer(shared + pitch * np.arange(rows), columns // 8 * 8 * spread + columns % 8).ravel()
    slots = swizzle(slots, width, _ATOMS[atomicity]) if mode else slots
    return slots ^ slots >> 4 & 8 if mode and atomicity == _FLIPPED else slots


def locate_tile(encoded: Bytes, coordinates: list[int], shared: int, gathered: bool = False) -> Tile:
    """A `gathered` tile is four separate rows, and its coordinates are a column and each of those (5.5.3.4)."""
    rows, coordinates = (coordinates[1:], coordinates[:2]) if gathered else ([], coordinates)
    fields = _fields(encoded.tobytes())
    rank, mode, atomicity = len(coordinates), fields["swizzle_mode"], fields["swizzle_atomicity"]
    box, dims, steps = (fields[name][:rank] for name in ("box_dim", "global_dim", "element_stride"))
    valid = fields["rank"] + 1 == rank and all(0 < n <= _MAX_BOX for n in box) and math.prod(box) <= 1 << 19
    demand(valid, f"its tensor map does not describe a tile of {rank} dimensions", Space.GLOBAL)
    if fields["interleave_layout"] or fields["elemtype"] >= len(ELEMENT_TYPES) or mode > 3 or atomicity not in _ATOMS:
        raise UnsupportedError
    kind = ELEMENT_TYPES[fields["elemtype"]]
    size = max(1, BITS[kind] // 8)
    if kind == "u4":  # Packed pairs move as bytes.
        box[0], dims[0], coordinates = box[0] // 2, dims[0] // 2, [coordinates[0] // 2, *coordinates[1:]]
    demand(coordinates[0] * size % 16 == 0, "its box does not start at a multiple of 16 bytes", Space.GLOBAL)
    address, fill = fields["global_address"], _NAN.get(kind, 0) if fields["fill_mode"] else 0
    pitches = fields["global_stride"][: rank - 1]
    if not fill and math.gcd(address, *pitches, *(size * row[0] for row in (box, dims, coordinates))) % _WORD == 0:
        box, dims, coordinates = ([row[0] * size // _WORD, *row[1:]] for row in (box, dims, coordinates))
        size = _WORD
    strides = [size, *pitches]
    axes = [
        start + np.arange(0, n, max(step, 1)) for start, n, step in zip(coordinates, box, [1, *steps[1:]], strict=True)
    ]
    if gathered:
        demand(len(rows) == 4 and box[1] == 1, "it needs four rows, and a tensor map whose box is one", Space.GLOBAL)
        axes[1] = np.array(rows)
    sources = reduce(
        np.add.outer, [axis * (stride % (1 << 40)) for axis, stride in zip(axes, strides, strict=True)][::-1]
    )
    inside = reduce(np.logical_and.outer, [(axis >= 0) & (axis < n) for axis, n in zip(axes, dims, strict=True)][::-1])
    slots = _slots(shared, sources.size // box[0], box[0], size, fields["elemtype"] == PADDED_U4, mode, atomicity)
    return Tile(kind, size, address, address % (1 << 62) + sources.ravel(), inside.ravel(), slots, fill)
