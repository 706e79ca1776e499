"""Finds the allocations that a launch's global addresses belong to."""

import numpy as np

from racetrace_collector.gpu.process import Call
from racetrace_collector.nvbit.launch import Numbers
from racetrace_collector.recording.memory_kinds import Span
from racetrace_trace.vocabulary import Space

_ALIGNMENT = 256
"""Every allocation starts on such a border, so the bytes from the end of one to the next border belong to none."""
_AREA_BITS = 30
_SPAN = np.dtype([(name, np.int64) for name in ("id", "start", "end", "border")])
_BELOW_ALL = (-1, 0, 0, 0)


def _row(span: Span) -> tuple[int, int, int, int]:
    padding = 0 if span.kind in ("variable", "registered") else -span.end % _ALIGNMENT
    return span.id, span.address, span.end, span.end + padding


class Allocations:
    """What was not seen being allocated, such as a module's variables or the device's heap, is grouped in areas."""

    def __init__(self) -> None:
        self._areas: dict[int, int] = {}

    def of(self, call: Call, addresses: Numbers) -> tuple[Numbers, Numbers]:
        spans = np.array([_BELOW_ALL, *map(_row, call.process.spans.live)], _SPAN)
        nearest = spans[np.searchsorted(spans["start"][1:], addresses, side="right")]
        ids, ends = nearest["id"], nearest["end"]
        unknown = addresses >= nearest["border"]
        areas, inverse = np.unique(addresses[unknown] >> _AREA_BITS, return_inverse=True)
        for area in set(areas.tolist()) - self._areas.keys():
            start, size = area << _AREA_BITS, 1 << _AREA_BITS
            self._areas[area] = call.trace.add_allocation(Space.GLOBAL, "unknown", start, size, None)
        ids[unknown] = np.array([self._areas[area] for area in areas.tolist()], np.int64)[inverse]
        ends[unknown] = np.iinfo(np.int64).max
        return ids, ends
