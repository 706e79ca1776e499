"""Finds races between calls in three passes, each only on what the one before has left in doubt."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.ordering.clocks import Clocks
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.streams import Gates, HostCall, StreamOrder
from racetrace_analyzer.queries import run, table
from racetrace_analyzer.streams.sweep import Clash, Clashes, Footprint, Sweep
from racetrace_analyzer.streams.threads import VIEWPOINTS, ThreadOrder

_BATCH_ROWS = 1 << 16
_REPLAYED = pa.schema({"launch": pa.int64(), "signals": pa.bool_()})


@dataclass(frozen=True)
class StreamRace:
    clash: Clash
    lacks_only_acquire: bool
    stale: bool
    """The two are ordered, but the second is a non-coherent load in a launch that may have started earlier."""
    same_domain: bool


class StreamSearch:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._db = catalog, catalog.db

    @cached_property
    def calls(self) -> dict[int, HostCall]:
        columns = ", ".join(f'"{name}"' for name in HostCall._fields)
        rows = self._db.sql(f"SELECT {columns} FROM stored.host_calls ORDER BY call").fetchall()
        return {row[0]: HostCall._make(row) for row in rows}

    @cached_property
    def _gates(self) -> Gates:
        ungated = run(self._db, "streams/ungated").fetchall()
        triggering = self._db.sql("SELECT DISTINCT launch FROM stored.syncs WHERE kind = sync_code('grid_trigger')")
        return Gates({launch for (launch,) in ungated}, {launch for (launch,) in triggering.fetchall()})

    @cached_property
    def order(self) -> StreamOrder:
        agents: dict[Hashable, int] = {}
        clocks = Clocks(len({call.queue for call in self.calls.values()}))
        order = StreamOrder(clocks, lambda key: agents.setdefault(key, len(agents)), self._gates)
        for call in self.calls.values():
            order.apply(call)
        return order

    def races(self) -> list[StreamRace]:
        if not run(self._db, "streams/concurrent").fetchall():
            return []
        run(self._db, "streams/prepare")
        rough = Sweep(self.calls, self.catalog, self.order, {}, coarse=True).run(self._rows("extents"))
        if not rough:
            return []
        self._contest(rough)
        found = self._exact({}, Assume.NOTHING)
        if launches := self._to_replay(found):
            found = self._exact(launches, Assume.PRODUCTION)
        assumed = found
        if found and any(launches.values()):
            assumed = self._exact(launches, Assume.PRODUCTION | Assume.READS_ACQUIRE)
        return [
            StreamRace(clash, key not in assumed, key.stale, key.first.domain == key.second.domain)
            for key, clash in found.items()
        ]

    def _rows(self, query: str) -> Iterator[Footprint]:
        for batch in table(self._db, f"streams/{query}").to_batches(_BATCH_ROWS):
            yield from map(Footprint._make, zip(*(column.to_pylist() for column in batch.columns), strict=True))

    def _contest(self, rough: Clashes) -> None:
        """Keeps the allocations with a clash, and the calls that ran between the first clash and the last."""
        later = {call for clash in rough.values() for call in clash.calls}
        last = max(later)
        hosts: dict[int, int] = {}
        for number in sorted(later):
            hosts.setdefault(self.calls[number].process, self.order.moments[number].host)
        calls = [
            call.call
            for call in self.calls.values()
            if call.call in self.order.moments and call.call <= last and call.process in hosts
            if not self.order.precedes(call, hosts[call.process])
        ]
        self._launches = [launch for call in calls if (launch := self.calls[call].launch) is not None]
        self._db.register("contested_calls", pa.table({"call": calls}))
        self._db.register("contested_allocations", pa.table({"allocation": sorted({key.allocation for key in rough})}))

    def _to_replay(self, found: Clashes) -> dict[int, bool]:
        """The launches that may be ordered from some point inside them, each with whether it signals."""
        clashes = [clash for key, clash in found.items() if not key.stale]
        if not clashes or not self._launches:
            return {}
        waiting = {launch for (launch,) in self._db.sql("SELECT DISTINCT launch FROM grid_waits").fetchall()}
        later = {self.calls[call].launch for clash in clashes for call in clash.calls if self.calls[call].overlaps}
        span = {"first_launch": min(self._launches), "last_launch": max(self._launches)}
        return dict.fromkeys(waiting & later, False) | dict(run(self._db, "streams/signalling", **span).fetchall())

    def _exact(self, launches: Mapping[int, bool], assume: Assume) -> Clashes:
        self._db.register("replayed", pa.table([list(launches), list(launches.values())], schema=_REPLAYED))
        threads = ThreadOrder(self.catalog, self.calls, self._gates, launches, assume) if launches else None
        self._db.register("viewpoints", threads.viewpoints() if threads else VIEWPOINTS.empty_table())
        order, agents = (threads.order, threads.agents) if threads else (self.order, {})
        return Sweep(self.calls, self.catalog, order, agents).run(self._rows("footprints"))
