"""Turns the log's access records into rows, many at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from racetrace_collector.nvbit.launch import Launch, Numbers
from racetrace_collector.nvbit.log import Lanes
from racetrace_collector.ptx.effects import Window
from racetrace_collector.recording.regions import OFFSET_MASK
from racetrace_trace.schema import TABLES
from racetrace_trace.vocabulary import RANK_SHIFT, SHARED_START, WARP_SIZE, FaultKind, Space

Flags = NDArray[np.bool_]
_BITS = 1 << np.arange(WARP_SIZE)
_WINDOW_BYTES = 1 << RANK_SHIFT
_REMEMBERED_STORES = 1 << 20


@dataclass(frozen=True)
class Batch:
    """Access records, with what their sites and their place in the log say of each."""

    records: NDArray[np.void]
    lanes: Lanes
    seq: Numbers
    epoch: Numbers
    window: Numbers
    bytes: Numbers
    writes: Flags
    valued: Flags


class Patterns:
    def __init__(self) -> None:
        self._next = 0
        self.tables: list[pa.Table] = []

    def add(self, offsets: Numbers) -> Numbers:
        """Numbers rows of lane offsets, in which -1 stands for a lane that takes no part."""
        keys = np.ascontiguousarray(offsets).view(f"V{offsets.shape[1] * 8}").ravel()
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        present, schema = offsets[firsts] >= 0, TABLES["patterns"]
        lists = pa.ListArray.from_arrays(np.insert(present.sum(axis=1).cumsum(), 0, 0), offsets[firsts][present])
        start, self._next = self._next, self._next + len(firsts)
        lengths = pa.nulls(len(firsts), schema.field("lengths").type)
        self.tables.append(pa.table([np.arange(start, self._next), lists, lengths], schema=schema))
        return start + numbers


class Accesses:
    def __init__(self, launch: Launch, patterns: Patterns) -> None:
        self._launch, self._patterns = launch, patterns
        self._stores = np.full((2, _REMEMBERED_STORES), -1, np.int64)
        """The place and the value of recent stores. One that has been forgotten counts as different."""
        self.faults: dict[int, dict[str, int]] = {}

    def tables(self, batch: Batch) -> Iterator[pa.Table]:
        launch, active = self._launch, batch.lanes.active.copy()
        cluster, rank = (column[:, None] for column in launch.locate(batch.records["block"].astype(np.int64)))
        addresses, window, size = batch.lanes.addresses, batch.window[:, None], batch.bytes[:, None]
        generic, offsets = window == Window.GENERIC, addresses - launch.windows.shared
        in_window = generic & (offsets >= 0) & (offsets < _WINDOW_BYTES * launch.cluster_size)
        active &= ~(generic & (addresses >= launch.windows.local) & (addresses < launch.windows.local + _WINDOW_BYTES))
        addresses = np.where(in_window, launch.shared_address(offsets), addresses)
        addresses = np.where(window == Window.SHARED, launch.shared_address(addresses, rank), addresses)
        shared, start = in_window | (window == Window.SHARED), SHARED_START
        active &= ~shared | (addresses & OFFSET_MASK >= start)  # What lies before is the compiler's own.

        allocations = np.full(addresses.shape, launch.shared_allocation)
        ends = (addresses & ~OFFSET_MASK) + start + launch.shared_bytes
        allocations[active & ~shared], ends[active & ~shared] = launch.allocations_of(addresses[active & ~shared])
        beyond = active & (addresses + size > ends)
        self._add_faults(batch, beyond, shared, addresses)
        active &= ~beyond
        places = np.where(shared, ~(cluster << 32 | addresses), addresses)
        unchanged = self._unchanged(batch, active & batch.writes[:, None], places)

        # Lanes that point into different allocations make separate rows.
        while len(rows := np.flatnonzero(active.any(axis=1))):
            leaders = active[rows].argmax(axis=1)
            allocation, space = allocations[rows, leaders], np.where(shared[rows, leaders], Space.SHARED, Space.GLOBAL)
            lanes = active[rows] & (allocations[rows] == allocation[:, None])
            active[rows] &= ~lanes
            base = addresses[rows].min(axis=1, where=lanes, initial=np.iinfo(np.int64).max)
            columns = {
                **{name: batch.records[name][rows] for name in ("block", "warp", "site")},
                **{"seq": batch.seq[rows], "launch": np.full(len(rows), launch.number), "epoch": batch.epoch[rows]},
                **{"mask": lanes @ _BITS, "space": space, "allocation": allocation, "base": base},
                "pattern": self._patterns.add(np.where(lanes, addresses[rows] - base[:, None], -1)),
                "unchanged": (lanes & unchanged[rows]) @ _BITS,
            }
            table = pa.table({name: columns[name] for name in TABLES["accesses"].names}).cast(TABLES["accesses"])
            yield from (table.filter(space == one) for one in (Space.GLOBAL, Space.SHARED))

    def _unchanged(self, batch: Batch, writing: Flags, places: Numbers) -> Flags:
        """The lanes that store what the last store to their address did."""
        rows, place = np.nonzero(writing)[0], places[writing]
        value = np.where(batch.valued[rows], batch.lanes.values[writing] | batch.bytes[rows] << 32, -1)
        slots = (place ^ place >> 2 ^ (place >> 32) * 40503) % _REMEMBERED_STORES
        order = np.argsort(slots, kind="stable")
        slots, stores = slots[order], np.stack([place, value])[:, order]
        first = np.diff(slots, prepend=-1) != 0
        last = np.roll(first, -1)
        earlier = np.where(first, self._stores[:, slots], np.roll(stores, 1, axis=1))
        self._stores[:, slots[last]] = stores[:, last]
        equal, result = np.empty(len(order), bool), np.zeros(writing.shape, bool)
        equal[order] = (earlier == stores).all(axis=0) & (stores[1] >= 0)
        result[writing] = equal
        return result

    def _add_faults(self, batch: Batch, beyond: Flags, shared: Flags, addresses: Numbers) -> None:
        """One row for each site: its first occurrence, and how many threads there were in all."""
        for row in np.flatnonzero(beyond.any(axis=1)).tolist():
            record, lane = batch.records[row], int(beyond[row].argmax())
            first = {
                **{name: int(record[name]) for name in ("block", "warp", "site")},
                **{"seq": int(batch.seq[row]), "launch": self._launch.number, "epoch": int(batch.epoch[row])},
                **{"mask": 1 << lane, "kind": FaultKind.OUT_OF_BOUNDS, "address": int(addresses[row, lane])},
                "space": Space.SHARED if shared[row, lane] else Space.GLOBAL,
                **{"expected": self._launch.shared_bytes * bool(shared[row, lane]), "actual": 0, "threads": 0},
            }
            self.faults.setdefault(first["site"], first)["threads"] += int(beyond[row].sum())
