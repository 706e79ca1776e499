"""Where the elements of a tensor map's box lie, in global and in shared memory (ISA 5.5.3 and 5.5.7)."""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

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
    row = (addresses >> 7) - base_offset
    return addresses ^ ((row & (width // atom - 1)) * atom)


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


class _Axis(NamedTuple):
    """One dimension of a box, and of the tensor around it."""

    start: int
    box: int
    extent: int
    step: int
    pitch: int

    def in_units(self, bits: int, unit_bytes: int) -> "_Axis":
        """The innermost dimension, with its elements of `bits` bits taken several at a time."""
        start, box, extent = (number * bits // (8 * unit_bytes) for number in (self.start, self.box, self.extent))
        return _Axis(start, box, extent, 1, unit_bytes)


class _Layout(NamedTuple):
    """Of a box in shared memory."""

    swizzle_mode: int
    atomicity: int
    padded: bool


@lru_cache(64)
def _slots(shared: int, rows: int, count: int, size: int, layout: _Layout) -> Indices:
    spread = 2 if layout.padded else 1
    pitch, width = count * size * spread, 16 << layout.swizzle_mode
    if layout.swizzle_mode:
        pitch = max(pitch, width)
    words, within = np.divmod(size * np.arange(count), _WORD)
    slots: Indices = np.add.outer(shared + pitch * np.arange(rows), words * _WORD * spread + within).ravel()
    if not layout.swizzle_mode:
        return slots
    slots = swizzle(slots, width, _ATOMS[layout.atomicity])
    return slots ^ ((slots >> 4) & 8) if layout.atomicity == _FLIPPED else slots


def _axes(fields: dict[str, Any], corner: list[int]) -> list[_Axis]:
    """Innermost first. The step and the pitch of that one are not in the map."""
    box = fields["box_dim"][: len(corner)]
    valid = fields["rank"] + 1 == len(corner) and all(0 < n <= _MAX_BOX for n in box) and math.prod(box) <= 1 << 19
    demand(valid, f"its tensor map does not describe a tile of {len(corner)} dimensions", Space.GLOBAL)
    return list(map(_Axis, corner, box, fields["global_dim"], fields["element_stride"], [0, *fields["global_stride"]]))


def locate_tile(encoded: Bytes, coordinates: list[int], shared: int, gathered: bool = False) -> Tile:
    """A `gathered` tile is four separate rows, and its coordinates are a column and each of those (5.5.3.4)."""
    fields = _fields(encoded.tobytes())
    inner, *outer = _axes(fields, coordinates[:2] if gathered else coordinates)
    layout = _Layout(fields["swizzle_mode"], fields["swizzle_atomicity"], padded=fields["elemtype"] == PADDED_U4)
    known = fields["elemtype"] < len(ELEMENT_TYPES) and layout.swizzle_mode <= 3 and layout.atomicity in _ATOMS
    if fields["interleave_layout"] or not known:
        raise UnsupportedError
    kind, address = ELEMENT_TYPES[fields["elemtype"]], fields["global_address"]
    fill = _NAN.get(kind, 0) if fields["fill_mode"] else 0
    inner = inner.in_units(BITS[kind], max(1, BITS[kind] // 8))  # Packed pairs move as bytes.
    demand(inner.start * inner.pitch % 16 == 0, "its box does not start at a multiple of 16 bytes", Space.GLOBAL)
    borders = [number * inner.pitch for number in (inner.start, inner.box, inner.extent)]
    if not fill and math.gcd(address, *borders, *(axis.pitch for axis in outer)) % _WORD == 0:
        inner = inner.in_units(8 * inner.pitch, _WORD)

    indices = [(axis, axis.start + np.arange(0, axis.box, max(axis.step, 1))) for axis in (*reversed(outer), inner)]
    if gathered:
        rows = coordinates[1:]
        one_row = len(rows) == 4 and outer[0].box == 1
        demand(one_row, "it needs four rows, and a tensor map whose box is one", Space.GLOBAL)
        indices[0] = outer[0], np.array(rows)
    offsets = reduce(np.add.outer, [index * (axis.pitch % (1 << 40)) for axis, index in indices])
    inside = reduce(np.logical_and.outer, [(index >= 0) & (index < axis.extent) for axis, index in indices])
    slots = _slots(shared, offsets.size // inner.box, inner.box, inner.pitch, layout)
    return Tile(kind, inner.pitch, address, address % (1 << 62) + offsets.ravel(), inside.ravel(), slots, fill)
