"""Finds the racing pairs of sites in one unit."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.conflicts import columns as c
from racetrace_analyzer.conflicts.sweep import Order, Table, sweep
from racetrace_analyzer.conflicts.units import Unit
from racetrace_analyzer.ordering.replay import replay
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import WARP_BITS, WHOLE_BLOCK, Threads
from racetrace_analyzer.queries import run, table
from racetrace_trace.vocabulary import Op, Scope, Semantics, Space

INTERPRETED_LANES = 1 << 13
"""Up to here, running the sweep as Python is quicker than loading its machine code."""
SPAN_LANES = 1 << 22
_BLOCK_BITS = 31


class Nature(IntEnum):
    PLAIN = c.PLAIN
    EQUAL_STORES = c.EQUAL_STORES
    UNUSED_LOAD = c.UNUSED_LOAD
    ONLY_VOLATILE = c.ONLY_VOLATILE


@dataclass(frozen=True)
class Example:
    first: Event
    second: Event
    address: int


@dataclass(frozen=True)
class Race:
    """All the racing pairs of one nature between two sites, in one unit."""

    space: Space
    nature: Nature
    pairs: int
    exact: bool
    examples: tuple[Example, Example]
    """The first pair, and the one whose threads are farthest apart."""
    cure: Assume
    """The first assumption under which none of these pairs would race, if there is one."""


_CURES = (
    Assume.SHUFFLES_FORWARD,
    Assume.SHUFFLES_FORWARD | Assume.READS_ACQUIRE,
    Assume.SHUFFLES_FORWARD | Assume.READS_ACQUIRE | Assume.WIDE_SCOPES,
)


class Search:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.db = catalog, catalog.db
        run(self.db, "conflicts/prepare")
        sites = catalog.sites.values()
        self.releases = any(site.semantics.releases for site in sites)
        self._shuffles = any(site.op == Op.COLLECTIVE for site in sites)
        self._narrow = any(Scope.NONE < site.scope < Scope.GPU for site in sites)

    @cached_property
    def polled(self) -> Table:
        volatile = any(site.semantics == Semantics.VOLATILE for site in self.catalog.sites.values())
        return np.array(run(self.db, "conflicts/polled").fetchnumpy()["key"] if volatile else [], np.int64)

    def races(self, unit: Unit) -> Iterator[Race]:
        parameters = {**asdict(unit), "space": int(unit.space), "shared": unit.space == Space.SHARED}
        run(self.db, "conflicts/suspects", **parameters)
        if not unit.whole_allocations:
            run(self.db, "conflicts/trim", **parameters)
        if run(self.db, "conflicts/candidates", **parameters).fetchall() == [(0,)]:
            return
        candidates = _Candidates(self, unit)
        signals = run(self.db, "ordering/signals" if self.releases else "ordering/no_signals", **parameters).fetchall()
        signalled = bool(signals and signals[0][0])

        def results(assume: Assume) -> Table:
            events = table(self.db, "ordering/events", **parameters, shuffles=bool(assume))
            return candidates.sweep(events, assume)

        found = results(Assume.NOTHING)
        uncured, cures = set(found[:, c.KEY].tolist()), {}
        for assume, worthwhile in zip(_CURES, (signalled and self._shuffles, signalled, self._narrow), strict=True):
            if uncured and worthwhile:
                left = uncured & set(results(assume)[:, c.KEY].tolist())
                cures.update(dict.fromkeys(uncured - left, assume))
                uncured = left
        for row in found.tolist():
            examples = candidates.example(row[c.NEAR : c.FAR]), candidates.example(row[c.FAR :])
            nature, cure = Nature(row[c.KEY] % c.NATURES), cures.get(row[c.KEY], Assume.NOTHING)
            yield Race(unit.space, nature, row[c.PAIRS], not row[c.CAPPED], examples, cure)


class _Candidates:
    """The rows that survived the filters, as the sweep wants them."""

    def __init__(self, search: Search, unit: Unit) -> None:
        self._search = search
        fetched = run(search.db, "conflicts/rows", **asdict(unit)).fetchnumpy()
        column = {name: np.asarray(values, np.int64) for name, values in fetched.items()}
        self._keys = column["warp"]
        blocks = self._keys >> WARP_BITS << WARP_BITS | WHOLE_BLOCK
        self._agents = np.union1d(self._keys, blocks)
        patterns = search.db.sql(
            "SELECT pattern, offsets FROM stored.patterns SEMI JOIN candidates USING (pattern) ORDER BY pattern"
        ).to_arrow_table()
        offsets = patterns["offsets"].combine_chunks()
        self._offsets = np.array(offsets.values, np.int64)
        launches = self._keys >> WARP_BITS + _BLOCK_BITS

        rows = self._rows = np.zeros((len(self._keys), c.ROW_COLUMNS), np.int64)
        for index, name in {c.SEQ: "seq", c.SITE: "site", c.MASK: "mask", c.BASE: "base", c.EPOCH: "epoch"}.items():
            rows[:, index] = column[name]
        rows[:, c.UNCHANGED], rows[:, c.UNUSED] = column["unchanged"], column["unused"]
        rows[:, c.OFFSETS] = np.asarray(offsets.offsets)[
            np.searchsorted(patterns["pattern"].to_numpy(), column["pattern"])
        ]
        rows[:, c.WARP], rows[:, c.BLOCK] = (
            np.searchsorted(self._agents, self._keys),
            np.searchsorted(self._agents, blocks),
        )
        rows[:, c.POLL_BIAS] = -(launches + 1 << 32) if unit.space == Space.SHARED else 0

        lanes = np.concatenate([[0], np.cumsum(np.bitwise_count(column["mask"]), dtype=np.int64)])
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

    def _address_ranges(self, unit: Unit, start: int, end: int, lanes: int) -> Iterator[tuple[int, int]]:
        """A large domain is swept in several passes, each over a part of its addresses, to bound memory."""
        cuts: list[int] = []
        if lanes > SPAN_LANES:
            rows, passes = self._rows[start:end], lanes // SPAN_LANES + 1
            sample = np.sort(rows[:, c.BASE] + self._offsets[rows[:, c.OFFSETS]]) & -64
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

    def sweep(self, events: pa.Table, assume: Assume) -> Table:
        catalog, rows = self._search.catalog, self._rows
        agents = {key: agent for agent, key in enumerate(self._agents.tolist())}
        threads = Threads(agents, self._times if events.num_rows else {})
        replay(events, catalog.sites, threads, assume)
        rows[:, c.STATE] = _states_at(
            np.array(threads.history, np.int64).reshape(-1, 3), rows[:, c.WARP], rows[:, c.SEQ]
        )
        clocks = threads.clocks
        states, known, nodes, leaves = (
            np.array(pool.items, np.int64) for pool in (threads.states, clocks.clocks, clocks.nodes, clocks.leaves)
        )
        order = Order(states, known, nodes, leaves, clocks.depth)
        sites = np.zeros((max(catalog.sites) + 1, c.VOLATILE + 1), np.int64)
        for s in catalog.sites.values():
            volatile = s.semantics == Semantics.VOLATILE
            sites[s.id] = (s.bytes, s.element_bytes, s.writes, s.updates, s.observes, assume.scope(s), volatile)
        function = sweep
        if self._lanes > INTERPRETED_LANES:
            from racetrace_analyzer.conflicts.compiled import sweep as function
        results = function(rows, self._spans, self._offsets, sites, order, self._search.polled)
        return results[np.argsort(results[:, c.KEY])[np.count_nonzero(results[:, c.KEY] == 0) :]]

    def example(self, fields: list[int]) -> Example:
        return Example(self._event(*fields[:2]), self._event(*fields[2:4]), fields[4])

    def _event(self, row: int, lane: int) -> Event:
        place, warp = divmod(int(self._keys[row]), 1 << WARP_BITS)
        launch, block = divmod(place, 1 << _BLOCK_BITS)
        return Event(int(self._rows[row, c.SITE]), launch, block, warp, lane, int(self._rows[row, c.SEQ]))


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
