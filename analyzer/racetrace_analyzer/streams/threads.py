"""Replays the threads of chosen launches within the order of streams.

It is needed only where a launch follows another from some point inside it: by griddepcontrol.wait, or by a flag.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.ordering.events import Derived
from racetrace_analyzer.ordering.replay import replay, spare_agents
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.streams import Gates, HostCall, Moments, StreamOrder
from racetrace_analyzer.ordering.threads import BLOCK_BITS, WARP_BITS, WHOLE_BLOCK, Threads, Warp
from racetrace_analyzer.queries import run, table
from racetrace_analyzer.sites import Site
from racetrace_analyzer.streams.observations import Observations
from racetrace_trace.vocabulary import ALL_LANES, Op, Proxy, Scope, Semantics, Space, SyncKind

VIEWPOINTS = pa.schema({"key": pa.int64(), "since": pa.int64(), "clocks": pa.list_(pa.int64())})
_LAUNCH_SHIFT = BLOCK_BITS + WARP_BITS
_START, _END = -1, -2
"""The sites of the fences that stand for a launch's start and end."""


def _events(catalog: Catalog, launches: Mapping[int, bool]) -> pa.Table:
    """In order of launch, and then of time."""
    db, span = catalog.db, {"first_launch": min(launches), "last_launch": max(launches)}
    run(db, "streams/involved")
    db.execute("SET VARIABLE launches_meet = true")
    try:
        run(db, "ordering/signals" if any(launches.values()) else "ordering/no_signals", **span, execution=True)
    finally:
        db.execute("RESET VARIABLE launches_meet")
    events = table(db, "ordering/events", **span, execution=False, engines=catalog.has_engines, shuffles=False)
    schema = pa.schema((str(n), pa.int64() if n < 10 else pa.list_(pa.int64())) for n in range(events.num_columns))
    boundaries = table(db, "streams/boundaries", start=_START, end=_END)
    both = pa.concat_tables(t.rename_columns(schema.names).cast(schema) for t in (events, boundaries))
    return both.take(np.lexsort((both[0].to_numpy(), both[2].to_numpy() >> _LAUNCH_SHIFT)))


def _sites(catalog: Catalog) -> dict[int, Site]:
    """As the replay of the table `signals` is to see them."""
    sites = dict(catalog.sites)
    for (site,) in run(catalog.db, "streams/bystanders").fetchall():
        if not sites[site].semantics.acquires:
            sites[site] = replace(sites[site], unread=True)
    fence = replace(next(iter(sites.values())), op=Op.FENCE, scope=Scope.SYS, proxy=Proxy.GENERIC)
    sites[_START] = replace(fence, id=_START, semantics=Semantics.RELEASE)
    sites[_END] = replace(fence, id=_END, semantics=Semantics.ACQUIRE)
    return sites


class ThreadOrder:
    def __init__(
        self,
        catalog: Catalog,
        calls: Mapping[int, HostCall],
        gates: Gates,
        launches: Mapping[int, bool],
        assume: Assume,
    ) -> None:
        """`launches` are those in the table `replayed`, each with whether it signals."""
        events = _events(catalog, launches)
        times = {key: (last,) for key, last in run(catalog.db, "streams/warps").fetchall()}
        blocks = (key >> WARP_BITS << WARP_BITS | WHOLE_BLOCK for key in times)
        agents: dict[Hashable, int] = {key: n for n, key in enumerate(sorted({*times, *blocks}))}
        writers = dict(run(catalog.db, "streams/watched_words").fetchall())
        spare = spare_agents(events, catalog.sites) + len(calls) + sum(writers.values())
        self._threads = threads = Threads(catalog.launches, agents, times, spare)
        self._sites, self._observations = _sites(catalog), Observations(threads, writers)
        self.order, self.agents = StreamOrder(threads.clocks, threads.enrol, gates), threads.agents
        self._rows = replay(events, self._sites, threads, assume, Space.GLOBAL)
        self._next = next(self._rows, None)
        for call in calls.values():
            self._launch = call.launch
            self.order.apply(call, self._run if call.launch in launches else None)

    def _run(self, moments: Moments) -> int:
        threads = self._threads
        warps: set[Warp] = set()
        while self._next and self._next[1].key >> _LAUNCH_SHIFT == self._launch:
            warp, row = self._next
            if warp not in warps:
                warps.add(warp)
                threads.learn(warp, ALL_LANES, moments.start)
            if row.kind == SyncKind.GRID_WAIT:
                threads.learn(warp, row.mask, moments.waited)
            elif row.kind == Derived.SIGNAL:
                self._observations.access(warp, row, self._sites[row.site])
            self._next = next(self._rows, None)
        return threads.join_all(map(threads.known, warps))

    def viewpoints(self) -> pa.Table:
        """Each warp's clocks, lane by lane, from each moment at which they changed."""
        keys, threads = {agent: key for key, agent in self.agents.items()}, self._threads
        latest = {(keys[agent], seq): threads.clocks_in(state) for agent, seq, state in threads.history}
        return pa.table(
            [[key for key, _ in latest], [seq for _, seq in latest], list(latest.values())], schema=VIEWPOINTS
        )
