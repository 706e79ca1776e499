"""Sets of bytes, as the runs that the trace stores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from racetrace_trace.vocabulary import RANK_SHIFT
from racetrace_trace.writer import TraceWriter

Indices = NDArray[np.int64]
OFFSET_MASK = (1 << RANK_SHIFT) - 1
"""The part of a shared address that is not the rank of a block."""
_REMEMBERED = 1 << 12


class Region(NamedTuple):
    start: int
    end: int
    runs: bytes
    """Offsets from `start`, and then lengths."""

    @staticmethod
    def of(starts: Indices, size: int) -> "Region":
        """Pieces of `size` bytes each, of which there is at least one."""
        ordered = np.sort(starts, axis=None)
        apart = np.ones(len(ordered) + 1, np.bool_)
        np.greater(ordered[1:] - ordered[:-1], size, out=apart[1:-1])
        firsts, ends = ordered[apart[:-1]], ordered[apart[1:]] + size
        return Region(int(firsts[0]), int(ends[-1]), (firsts - firsts[0]).tobytes() + (ends - firsts).tobytes())

    def moved(self, distance: int) -> "Region":
        return Region(self.start + distance, self.end + distance, self.runs)

    @staticmethod
    def span(start: int, size: int) -> "Region":
        return Region(start, start + size, np.array([0, size], np.int64).tobytes())


class RegionPatterns:
    """Regions get negative pattern numbers, so that they need no agreement with the core."""

    def __init__(self, writer: TraceWriter) -> None:
        self._writer, self._last = writer, 0
        self._numbers: dict[bytes, int] = {}

    def number(self, region: Region) -> int:
        if region.runs not in self._numbers:
            if len(self._numbers) >= _REMEMBERED:
                self._numbers.clear()
            self._numbers[region.runs] = self._last = self._last - 1
            offsets, lengths = np.frombuffer(region.runs, np.int64).reshape(2, -1).tolist()
            self._writer.add("patterns", pattern=self._last, offsets=offsets, lengths=lengths)
        return self._numbers[region.runs]
