"""Who last touched each byte of an allocation, kept as runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

_Entry = TypeVar("_Entry")


class Shadow(Generic[_Entry]):
    """Each run holds the latest entry of every owner. Runs are filed by page, which keeps each list short."""

    def __init__(self, page_bits: int) -> None:
        self._bits = page_bits
        self._pages: dict[int, tuple[list[int], list[dict[Hashable, _Entry]]]] = {}

    def runs(self, low: int, high: int) -> Iterator[tuple[int, int, dict[Hashable, _Entry]]]:
        """Those that overlap the range, cut to it. The caller may delete entries."""
        for page in range(low >> self._bits, ((high - 1) >> self._bits) + 1):
            starts, entries = self._pages.get(page) or ([], [])
            for index in range(max(bisect_right(starts, low) - 1, 0), bisect_left(starts, high)):
                if entries[index]:
                    yield max(low, starts[index]), min(high, starts[index + 1]), entries[index]

    def add(self, low: int, high: int, owner: Hashable, entry: _Entry) -> None:
        for page in range(low >> self._bits, ((high - 1) >> self._bits) + 1):
            start, end = page << self._bits, (page + 1) << self._bits
            if page not in self._pages:
                self._pages[page] = [start, end], [{}, {}]
            starts, entries = self._pages[page]
            first, last = (_cut(starts, entries, at) for at in (max(low, start), min(high, end)))
            for index in range(first, last):
                entries[index][owner] = entry
            # Neighbours that have become alike are joined, so that a wide access undoes earlier narrow ones.
            for index in range(last - 1, first, -1):
                if entries[index] == entries[index - 1]:
                    del starts[index], entries[index]


def _cut(starts: list[int], entries: list[dict[Hashable, _Entry]], at: int) -> int:
    """The index of the run that starts at `at`."""
    index = bisect_left(starts, at)
    if starts[index] != at:
        starts.insert(index, at)
        entries.insert(index, dict(entries[index - 1]))
    return index
