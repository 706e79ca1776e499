"""The rows that a launch's synchronisation records turn into, numbered in the order of the log."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from racetrace_collector.nvbit.launch import LoggedLaunch
from racetrace_collector.ptx.effects import Window
from racetrace_collector.recording.regions import Region, RegionPatterns
from racetrace_trace.schema import TABLES
from racetrace_trace.vocabulary import Space, SyncKind, lanes_of


class DecodeError(Exception):
    """The log contradicts what is known of the hardware, so its rest cannot be trusted."""


class Event(NamedTuple):
    """One record, or some of its lanes."""

    site: int
    mask: int
    block: int
    warp: int
    addresses: list[int]
    values: list[int]

    def only(self, mask: int) -> "Event":
        return self._replace(mask=mask)

    def each_lane(self) -> list["Event"]:
        return [self.only(1 << lane) for lane in lanes_of(self.mask)]

    def alike(self) -> list[tuple["Event", int, int]]:
        """Each set of lanes that agree, with their address and their value."""
        masks: dict[tuple[int, int], int] = defaultdict(int)
        for lane in lanes_of(self.mask):
            masks[self.addresses[lane], self.values[lane]] |= 1 << lane
        return [(self.only(mask), address, value) for (address, value), mask in masks.items()]


class Rows:
    def __init__(self, launch: LoggedLaunch, regions: RegionPatterns, seq: int) -> None:
        self.launch, self._regions = launch, regions
        self.seq = seq
        self.epochs: dict[int, int] = defaultdict(int)
        self._made: dict[str, list[tuple[int, ...]]] = {"accesses": [], "syncs": []}
        """In the order of their tables' columns."""

    def sync(
        self, event: Event, kind: SyncKind, target: int = 0, *, phase: int = 0, count: int = 0, operand: int = 0
    ) -> int:
        """Returns its seq."""
        self._made["syncs"].append((self.seq, *self._who(event), kind, target, phase, count, operand))
        self.seq += 1
        return self.seq - 1

    def region(self, event: Event, operation: int, window: Window, address: int, size: int) -> None:
        """Adds a run of bytes that an asynchronous operation accesses."""
        launch = self.launch
        if not launch.selects(np.array([event.block]))[0]:
            return
        space, allocation = Space.SHARED, launch.shared_allocation
        if window == Window.GLOBAL:
            ids, _ = launch.allocations_of(np.array([address]))
            space, allocation = Space.GLOBAL, int(ids[0])
        pattern = self._regions.number(Region.span(address, size))
        self._made["accesses"].append((operation, *self._who(event), space, allocation, address, pattern, 0))

    def take(self) -> Iterator[tuple[str, pa.Table]]:
        for name, rows in self._made.items():
            if rows:
                yield name, pa.table(list(np.array(rows).T), TABLES[name].names).cast(TABLES[name])
                rows.clear()

    def _who(self, event: Event) -> tuple[int, ...]:
        return self.launch.number, event.block, event.warp, self.epochs[event.block], event.site, event.mask
