"""What launches, copies, memsets and frees do to global memory, as DuckDB sums it up."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from racetrace_analyzer.catalog import Event
from racetrace_analyzer.queries import Database, Relation, query, sql

_BATCH_ROWS = 1 << 16


class Witness(NamedTuple):
    warp_key: int
    lane: int
    seq: int
    epoch: int


class Footprint(NamedTuple):
    """A row of footprints.sql."""

    call: int
    allocation: int
    site: int | None
    """None for a copy, a memset, an allocation or a free, and in the coarse pass."""
    writes: bool
    early: bool
    equal: bool
    """It left memory as it was."""
    clock: int
    witness: Witness | None
    """Who made it and when, if another launch may have acquired this access."""
    low: int
    high: int


@dataclass(frozen=True)
class Contested:
    """What the comparison of ranges has left in doubt."""

    calls: Relation
    allocations: Relation
    launches: list[int]


class StreamAccesses:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._grid_waits = query(db, "streams/grid_waits").store()
        self._transfers = query(db, "streams/transfers").store()
        classes = query(db, "streams/classes").store()
        self._rows = query(db, "streams/rows", classes=classes, grid_waits=self._grid_waits)

    def waiting_launches(self) -> set[int]:
        """Those that run griddepcontrol.wait."""
        return set(sql(self._db, "SELECT DISTINCT launch FROM {waits}", waits=self._grid_waits).column())

    def extents(self) -> Iterator[Footprint]:
        return _as_footprints(query(self._db, "streams/extents", stream_rows=self._rows, transfers=self._transfers))

    def footprints(self, contested: Contested, replayed: Relation, viewpoints: Relation) -> Iterator[Footprint]:
        rows = query(
            self._db,
            "streams/footprints",
            stream_rows=self._rows,
            transfers=self._transfers,
            contested_calls=contested.calls,
            contested_allocations=contested.allocations,
            replayed=replayed,
            viewpoints=viewpoints,
        )
        return _as_footprints(rows)

    def last_accesses(self, contested: Contested, replayed: Relation) -> dict[int, int]:
        """By warp key, the seq of each replayed warp's last access to contested memory."""
        inputs = {"stream_rows": self._rows, "replayed": replayed, "contested_allocations": contested.allocations}
        return dict(query(self._db, "streams/warps", **inputs).rows())

    def example(self, launch: int, footprint: Footprint, address: int) -> Event:
        where = {"launch": launch, "class": footprint.site, "allocation": footprint.allocation, "address": address}
        (row,) = query(self._db, "streams/example", stream_rows=self._rows, **where).rows()
        return Event(*row)


def _as_footprints(rows: Relation) -> Iterator[Footprint]:
    for batch in rows.arrow().to_batches(_BATCH_ROWS):
        columns = batch.to_pydict()
        columns["witness"] = [fields and Witness(*fields) for fields in columns["witness"]]
        yield from map(Footprint._make, zip(*columns.values(), strict=True))
