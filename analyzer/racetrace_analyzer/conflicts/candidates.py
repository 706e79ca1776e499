"""The rows that survived the filters, as the sweep wants them."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.conflicts import columns as c
from racetrace_analyzer.conflicts import compiled
from racetrace_analyzer.conflicts.precedence import Order, Table
from racetrace_analyzer.conflicts.races import Example
from racetrace_analyzer.conflicts.sweep import advance
from racetrace_analyzer.conflicts.units import Unit
from racetrace_analyzer.conflicts.workspace import sweep
from racetrace_analyzer.ordering.clocks import LEAF_BYTES
from racetrace_analyzer.ordering.coverage import Served, ranks_at_once
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.groups import queue_of
from racetrace_analyzer.ordering.proxies import plane_for
from racetrace_analyzer.ordering.replay import Replay, spare_agents
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.tcgen05 import operation_key
from racetrace_analyzer.ordering.thread_sync import tensor_side
from racetrace_analyzer.ordering.threads import BLOCK_BITS, WARP_BITS, WHOLE_BLOCK, Threads
from racetrace_analyzer.queries import Relation, query, sql
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import ALL_LANES, RANK_SHIFT, Engine, Proxy, Semantics, Space

__all__ = ["Candidates", "Example"]

COMPILE_LANES = 1 << 14
LOAD_LANES = 1 << 8
"""Up to these sizes the sweep runs as Python, rather than wait to compile its machine code or to load it."""
SPAN_LANES = 1 << 22
_REGION_SHARE = 3


class Candidates:
    def __init__(
        self, catalog: Catalog, unit: Unit, site_facts: Relation, candidates: Relation, excused: Relation
    ) -> None:
        self._catalog, self._space = catalog, unit.space
        fetched = query(
            catalog.db,
            "conflicts/rows",
            site_facts=site_facts,
            candidates=candidates,
            excused=excused,
            first_launch=unit.first_launch,
            last_launch=unit.last_launch,
        ).arrays()
        column = {name: np.asarray(values, np.int64) for name, values in fetched.items()}
        self._keys = column["warp"]
        blocks = self._keys >> WARP_BITS << WARP_BITS | WHOLE_BLOCK
        agents = np.union1d(self._keys, blocks)
        self._agents: dict[Hashable, int] = {key: agent for agent, key in enumerate(agents.tolist())}
        patterns = sql(
            catalog.db,
            "SELECT pattern, offsets, coalesce(lengths, list_transform(offsets, lambda _: 0)) AS lengths "
            "FROM stored.patterns "
            "SEMI JOIN (SELECT pattern FROM {candidates} UNION ALL SELECT part_pattern FROM stored.operand_parts) "
            "USING (pattern) ORDER BY pattern",
            candidates=candidates,
        ).arrow()
        offsets = patterns["offsets"].combine_chunks()
        self._offsets = np.array([offsets.values, patterns["lengths"].combine_chunks().values], np.int64)
        """Each lane's or run's offset, and a run's length."""
        starts, pattern = (
            np.asarray(offsets.offsets),
            np.searchsorted(patterns["pattern"].to_numpy(), column["pattern"]),
        )
        cells = np.add.reduceat(-(-self._offsets[1] // 16), starts[:-1])[pattern]
        launches = self._keys >> WARP_BITS + BLOCK_BITS

        rows = self._rows = np.zeros((len(self._keys), c.ROW_COLUMNS), np.int64)
        for index, name in {c.SEQ: "seq", c.SITE: "site", c.MASK: "mask", c.BASE: "base", c.EPOCH: "epoch"}.items():
            rows[:, index] = column[name]
        rows[:, c.UNCHANGED], rows[:, c.UNUSED] = column["unchanged"], column["unused"]
        rows[:, c.OFFSETS], rows[:, c.RUNS] = starts[pattern], np.where(cells, np.diff(starts)[pattern], 0)
        rows[:, c.CLUSTER], rows[:, c.AGENT] = column["cluster"], -1
        rows[:, c.WARP], rows[:, c.BLOCK] = (
            np.searchsorted(agents, self._keys),
            np.searchsorted(agents, blocks),
        )
        rows[:, c.EXCUSED] = column["excused"]
        self._launches = launches
        self._ranks = rows[:, c.BASE] >> RANK_SHIFT if unit.space == Space.SHARED else np.zeros_like(launches)
        self._viewers = rows[:, c.WARP].copy()
        """Whose clock each row is judged by."""
        self._add_engines()

        lanes = np.concatenate(
            [[0], np.cumsum(np.where(cells, cells, np.bitwise_count(column["mask"])), dtype=np.int64)]
        )
        self._lanes = int(lanes[-1])
        changes = np.flatnonzero(np.diff(launches) | np.diff(column["owner"]) | np.diff(column["part"])) + 1
        self._spans = np.array(
            [
                (start, end, low, high)
                for start, end in pairwise([0, *changes.tolist(), len(rows)])
                for low, high in self._address_ranges(unit, start, end, int(lanes[end] - lanes[start]))
            ],
            np.int64,
        )

    def _add_engines(self) -> None:
        """Gives each asynchronous access its agent: its own operation, or its warp's queue."""
        rows, sites = self._rows, self._catalog.sites
        for index in self._rows_where(lambda site: site.engine.asynchronous):
            site, seq = sites[rows[index, c.SITE]], int(rows[index, c.SEQ])
            alone = site.engine.pipelined or site.engine == Engine.BULK
            key = operation_key(seq) if alone else queue_of(int(self._keys[index]), site.engine, site.writes)
            rows[index, c.AGENT] = self._agents.setdefault(key, len(self._agents))
            if site.engine == Engine.BULK and site.writes:  # A multicast completes for each block separately.
                rows[index, c.LANES] = 1 << (rows[index, c.BASE] >> RANK_SHIFT)
            elif alone or site.engine.warp_wide:
                rows[index, c.LANES] = ALL_LANES
            elif site.engine == Engine.BULK_GROUP:  # Several lanes may have issued the very same store.
                rows[index, c.LANES] = rows[index, c.MASK]
            if site.engine.pipelined:
                self._viewers[index] = rows[index, c.AGENT]

    def _rows_where(self, wanted: Callable[[Site], bool]) -> list[int]:
        sites = [site.id for site in self._catalog.sites.values() if wanted(site)]
        indices: list[int] = np.flatnonzero(np.isin(self._rows[:, c.SITE], sites)).tolist()
        return indices

    def _address_ranges(self, unit: Unit, start: int, end: int, lanes: int) -> Iterator[tuple[int, int]]:
        """A large domain is swept in several passes, each over a part of its addresses, to bound memory."""
        cuts: list[int] = []
        if lanes > SPAN_LANES:
            rows, passes = self._rows[start:end], lanes // SPAN_LANES + 1
            sample = np.sort(rows[:, c.BASE] + self._offsets[0, rows[:, c.OFFSETS]]) & -64
            cuts = np.unique(sample[np.arange(1, passes) * len(sample) // passes]).tolist()
        return pairwise([unit.low, *(cut for cut in cuts if unit.low < cut < unit.high), unit.high])

    @cached_property
    def _times(self) -> dict[int, Sequence[int]]:
        order = np.lexsort((self._rows[:, c.SEQ], self._keys))
        keys, starts = np.unique(self._keys[order], return_index=True)
        times = self._rows[order, c.SEQ].data
        return {
            key: times[a:b] for key, (a, b) in zip(keys.tolist(), pairwise([*starts.tolist(), len(order)]), strict=True)
        }

    def _replay(self, events: pa.Table, assume: Assume, wanted: NDArray[np.bool_]) -> Order:
        """Gives each wanted row its state. The clocks that no row needs are gone once this returns."""
        catalog, rows = self._catalog, self._rows
        spare = spare_agents(events, catalog.sites) if catalog.has_engines or assume.orders_fences else 0
        times = self._times if events.num_rows else {}
        threads = Threads(catalog.launches, self._agents, times, spare, proxies=catalog.has_engines)
        states, width = np.zeros(len(rows), np.int64), ranks_at_once(events, catalog.sites)
        groups = self._ranks // width
        for group in np.unique(groups[wanted]).tolist():
            threads.restart()
            served = Served(self._space, range(group * width, (group + 1) * width))
            states = np.where(wanted & (groups == group), self._states(events, threads, assume, served), states)
        used, rows[:, c.STATE] = np.unique(states, return_inverse=True)
        return _as_tables(threads, used.tolist())

    def _states(self, events: pa.Table, threads: Threads, assume: Assume, served: Served) -> Table:
        rows, replay = self._rows, Replay(self._catalog.sites, threads, assume, served)
        for _ in replay.run(events):
            pass
        history = np.array(threads.history, np.int64).reshape(-1, 3)
        states = _states_at(history, self._viewers, rows[:, c.SEQ])
        if replay.has_tensor_sides:
            sides = np.array([threads.agents.get(tensor_side(key), -1) for key in self._keys.tolist()], np.int64)
            on_side = _states_at(history, sides, rows[:, c.SEQ])
            transfers = self._rows_where(lambda site: site.engine in (Engine.TENSOR_LOAD, Engine.TENSOR_STORE))
            states[transfers] = on_side[transfers]
            for index in self._rows_where(lambda site: not site.engine.asynchronous):  # A dealloc needs no fence.
                states[index] = threads.join_states(states[index], on_side[index])
        if replay.proxies.has_own_planes:
            engines = np.array(self._rows_where(lambda site: site.proxy == Proxy.ASYNC), np.int64)
            for rank in set(served.ranks) & set(self._ranks[engines].tolist()):
                own = engines[self._ranks[engines] == rank]
                states[own] = replay.proxies.states_for_rank(rank, states[own].tolist())
        for index in self._rows_where(lambda site: site.proxy == Proxy.TENSORMAP):
            warp, (address, mask) = threads.warp(int(self._keys[index])), rows[index, [c.BASE, c.MASK]].tolist()
            states[index] = replay.proxies.state_for_map(address, warp, mask, int(states[index]))
        return states

    def sweep(self, events: pa.Table, assume: Assume, grain: int, focus: Collection[int] | None = None) -> Table:
        """With a byte for each `grain` it finds the same races in far fewer cells. Only counts need the full size.

        With a `focus`, only the launches that have rows at those sites are searched.
        """
        catalog, rows, wanted = self._catalog, self._rows, np.ones(len(self._rows), np.bool_)
        if focus is not None:
            launches = np.unique(self._launches[np.isin(rows[:, c.SITE], list(focus))])
            keys = events[Row._fields.index("key")].to_numpy()
            events = events.filter(np.isin(keys >> WARP_BITS + BLOCK_BITS, launches))
            wanted = np.isin(self._launches, launches)
        order = self._replay(events, assume, wanted)
        sites = np.zeros((max(catalog.sites) + 1, c.SITE_COLUMNS), np.int64)
        for s in catalog.sites.values():
            volatile = s.semantics == Semantics.VOLATILE
            sites[s.id] = (
                s.bytes,
                s.element_bytes,
                s.writes,
                s.updates,
                s.observes,
                assume.scope(s),
                volatile,
                s.engine.warp_wide,
                plane_for(s),
            )
        native = self._lanes > COMPILE_LANES or (self._lanes > LOAD_LANES and compiled.is_ready())
        step = compiled.advance if native else advance
        spans, offsets = self._spans[wanted[self._spans[:, 0]]], self._offsets
        if grain > 1:
            rows, spans, offsets = rows.copy(), spans // np.array([1, 1, grain, grain]), offsets // grain
            rows[:, c.BASE] //= grain
            sites[:, c.BYTES] //= grain
        return sweep(step, rows, spans, offsets, sites, order)

    @cached_property
    def grain(self) -> int:
        """A size that divides every address and length, if most of the work is in regions."""
        rows = self._rows
        if self._lanes < _REGION_SHARE * np.bitwise_count(rows[rows[:, c.RUNS] == 0, c.MASK]).sum():
            return 1
        widths = [self._catalog.sites[site].bytes for site in np.unique(rows[:, c.SITE]).tolist()]
        sizes = (rows[:, c.BASE], self._offsets, widths, self._spans[:, 2:])
        return int(np.gcd.reduce([np.gcd.reduce(values, axis=None) for values in sizes]))

    def example(self, fields: list[int], grain: int) -> Example:
        return Example(self._event(*fields[:2]), self._event(*fields[2:4]), fields[4] * grain)

    def _event(self, row: int, lane: int) -> Event:
        place, warp = divmod(int(self._keys[row]), 1 << WARP_BITS)
        launch, block = divmod(place, 1 << BLOCK_BITS)
        return Event(int(self._rows[row, c.SITE]), launch, block, warp, lane, int(self._rows[row, c.SEQ]))


def _as_tables(threads: Threads, wanted: list[int]) -> Order:
    clocks, states = threads.clocks, np.array([threads.clocks_in(state) for state in wanted], np.int64)
    known, nodes = (
        np.fromiter(chain.from_iterable(pool.items), np.int64).reshape(len(pool.items), -1)
        for pool in (clocks.clocks, clocks.nodes)
    )
    reached, _, outside = known[np.unique(states)].T
    for _ in range(clocks.depth):
        reached = nodes[np.unique(reached)].reshape(-1)
    used, rows = np.union1d(reached, outside), np.zeros(len(clocks.leaves.items), np.int64)
    rows[used] = np.arange(len(used))
    times = bytearray().join(clocks.leaves.items[leaf].to_bytes(LEAF_BYTES, "little") for leaf in used.tolist())
    return Order(states, known, nodes, rows, np.frombuffer(times, np.int64).reshape(len(used), -1), clocks.depth)


def _states_at(history: Table, agents: Table, times: Table) -> Table:
    """For each access, its warp's last state from before it, or the empty state."""
    if not len(history):
        return np.zeros(len(agents), np.int64)
    moments = np.unique(history[:, 1])
    keys = history[:, 0] << 32 | np.searchsorted(moments, history[:, 1])
    order = np.argsort(keys, kind="stable")
    found = np.searchsorted(keys[order], agents << 32 | np.searchsorted(moments, times)) - 1
    latest = history[order[found]]
    return np.where((found >= 0) & (latest[:, 0] == agents), latest[:, 2], 0)
