"""The rows of A that a tcgen05.mma reads for nothing, as their results lie in tensor memory that no warp loads.

A tile of fewer rows than the instruction takes is padded with whatever follows it in shared memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from racetrace_collector.recording.regions import Indices, Region


@dataclass
class SpareRows:
    """For one launch. A warp reaches one quarter of the lanes, and a set of quarters has a bit for each."""

    loaded: int = 0
    left: dict[Region, tuple[Indices, Indices]] = field(default_factory=dict)
    """For each A, its bytes row by row, counted from anywhere, and the quarters that each row's results go to."""
    right: set[Region] = field(default_factory=set)

    def parts(self) -> Iterator[tuple[Region, Region, bool]]:
        """Each A that has rows of both sorts, with the bytes of one sort and whether those are used."""
        for whole, (offsets, quarters) in self.left.items():
            used = quarters & self.loaded != 0
            if used.any() and not used.all() and whole not in self.right:
                for rows, is_used in ((used, True), (~used, False)):
                    yield whole, Region.of(offsets[rows], 1).moved(whole.start - int(offsets.min())), is_used
