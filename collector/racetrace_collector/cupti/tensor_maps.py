"""A real tensor map is opaque. Each one that the program encodes is remembered, and swapped for the executor's form."""

import numpy as np

from racetrace_collector.cupti.mirror import Bytes
from racetrace_collector.executor.tensor_map import TENSOR_MAP, encode_tensor_map
from racetrace_collector.gpu.process import Call
from racetrace_collector.gpu.watches import Finish

_SIZE, _ALIGNMENT = TENSOR_MAP.itemsize, 64
_WORKAROUND = (10, 1 << 5)
"""The byte and bit that libraries clear in a finished map, to work around old drivers."""


def _key(data: bytes | Bytes) -> bytes:
    key = bytearray(data)
    key[_WORKAROUND[0]] &= ~_WORKAROUND[1]
    return bytes(key)


class TensorMaps:
    def __init__(self) -> None:
        self._maps: dict[bytes, bytes] = {}
        self._heads: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._maps)

    def add(self, real: bytes, ours: bytes) -> None:
        self._maps[_key(real)] = ours
        self._heads.add(int.from_bytes(real[:8], "little"))

    def encoded(self, call: Call, out: int, kind: int, rank: int, address: int, *rest: int) -> None:
        dims, strides, box, steps, interleave, swizzle, _, fill = rest
        sizes, extents, skips = (
            call.link.unpack(f"{rank}{c}", at) for c, at in (("Q", dims), ("I", box), ("I", steps))
        )
        pitches = call.link.unpack(f"{rank - 1}Q", strides) if rank > 1 else ()
        ours = encode_tensor_map(kind, address, sizes, pitches, extents, skips, interleave, swizzle, fill)
        self.add(call.link.read(out, _SIZE), ours)

    def moved(self, call: Call, at: int, address: int) -> Finish:
        ours = self._maps.get(_key(call.link.read(at, _SIZE)))

        def finish(succeeded: bool) -> None:
            if succeeded and ours:
                self.add(call.link.read(at, _SIZE), address.to_bytes(8, "little") + ours[8:])

        return finish

    def translate(self, data: bytes, address: int = 0) -> Bytes:
        """A copy of the bytes that lie at `address`, with every known map replaced."""
        result = np.frombuffer(data, np.uint8).copy()
        starts = np.arange(-address % _ALIGNMENT, len(data) - _SIZE + 1, _ALIGNMENT) if self._maps else np.arange(0)
        heads = result[starts[:, None] + np.arange(8)].view(np.uint64).ravel()
        for start in starts[np.isin(heads, np.array(list(self._heads), np.uint64))].tolist():
            if ours := self._maps.get(_key(data[start : start + _SIZE])):
                result[start : start + _SIZE] = np.frombuffer(ours, np.uint8)
        return result
