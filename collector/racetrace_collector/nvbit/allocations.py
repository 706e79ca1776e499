"""Finds the allocations that a launch's global addresses belong to."""

import numpy as np

from racetrace_collector.gpu.process import Call
from racetrace_collector.nvbit.launch import Numbers
from racetrace_trace.vocabulary import Space

_ALIGNMENT = 256
"""Every allocation starts on such a border, so the bytes from the end of one to the next border belong to none."""
_AREA_BITS = 30


class Allocations:
    """What was not seen being allocated, such as a module's variables or the device's heap, is grouped in areas."""

    def __init__(self) -> None:
        self._areas: dict[int, int] = {}

    def of(self, call: Call, addresses: Numbers) -> tuple[Numbers, Numbers]:
        spans = [(-1, 0, 0, 0)] + [
            (s.id, s.address, s.end, s.end if s.kind in ("variable", "registered") else s.end + -s.end % _ALIGNMENT)
            for s in call.process.spans.live
        ]
        table = np.array(spans).T
        index = np.searchsorted(table[1, 1:], addresses, side="right")
        ids, ends, unknown = table[0, index], table[2, index], addresses >= table[3, index]
        areas, inverse = np.unique(addresses[unknown] >> _AREA_BITS, return_inverse=True)
        for area in set(areas.tolist()) - self._areas.keys():
            start, size = area << _AREA_BITS, 1 << _AREA_BITS
            self._areas[area] = call.trace.add_allocation(Space.GLOBAL, "unknown", start, size, None)
        ids[unknown] = np.array([self._areas[area] for area in areas.tolist()], np.int64)[inverse]
        ends[unknown] = np.iinfo(np.int64).max
        return ids, ends
