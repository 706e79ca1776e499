"""Finds the racing pairs of sites in one unit."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.conflicts import columns as c
from racetrace_analyzer.conflicts.candidates import Candidates, Example
from racetrace_analyzer.conflicts.precedence import Table
from racetrace_analyzer.conflicts.units import Unit, filter_rows
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.queries import run, table
from racetrace_trace.vocabulary import Op, Scope, Semantics, Space


class Nature(IntEnum):
    PLAIN = c.PLAIN
    EQUAL_STORES = c.EQUAL_STORES
    UNUSED_LOAD = c.UNUSED_LOAD
    ONLY_VOLATILE = c.ONLY_VOLATILE
    IN_FLIGHT = c.IN_FLIGHT
    NO_PROXY_FENCE = c.NO_PROXY_FENCE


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


_CURES = (Assume.SHUFFLES_FORWARD, Assume.PRODUCTION, Assume.READS_ACQUIRE, Assume.WIDE_SCOPES)
"""Each is tried on top of those before it."""


class Search:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.db = catalog, catalog.db
        run(self.db, "conflicts/engine_launches" if catalog.has_engines else "conflicts/plain_launches")
        run(self.db, "conflicts/site_facts")
        run(self.db, "conflicts/macros")
        if catalog.has_engines:
            run(self.db, "conflicts/twins")
        sites = catalog.sites.values()
        accesses = [site for site in sites if site.bytes]
        self.signals = any(site.scope for site in accesses)
        """Whether threads may be signalling each other through memory."""
        self._releases = self.signals and any(site.semantics.releases for site in sites if site.op != Op.BARRIER)
        self._shuffles = any(site.opcode.startswith("shfl") for site in sites)
        self._narrow = any(Scope.NONE < site.scope < Scope.GPU for site in sites if site.op != Op.BARRIER)
        self._relaxed_waits = any(
            site.op == Op.BARRIER and "wait" in site.opcode and site.semantics == Semantics.RELAXED for site in sites
        )

    @cached_property
    def _polled(self) -> Table:
        volatile = any(site.semantics == Semantics.VOLATILE for site in self.catalog.sites.values())
        return np.array(run(self.db, "conflicts/polled").fetchnumpy()["key"] if volatile else [], np.int64)

    def races(self, unit: Unit) -> Iterator[Race]:
        engines = self.catalog.has_engines
        parameters = {**asdict(unit), "space": int(unit.space), "engines": engines, "execution": False}
        if not filter_rows(self.db, unit):
            return
        candidates = Candidates(self.catalog, unit, self._polled)
        run(self.db, "conflicts/involved")
        signals = run(self.db, "ordering/signals" if self._releases else "ordering/no_signals", **parameters).fetchall()
        signalled = bool(signals and signals[0][0])

        def results(assume: Assume) -> dict[int, list[int]]:
            events = table(self.db, "ordering/events", **parameters, shuffles=bool(assume) and self._shuffles)
            return {row[c.KEY]: row for row in candidates.sweep(events, assume).tolist() if row[c.KEY]}

        found = results(Assume.NOTHING)
        cures: dict[int, Assume] = {}
        assume = Assume.NOTHING
        worthwhile = (
            (signalled or engines) and self._shuffles,
            engines,
            signalled or self._relaxed_waits,
            self._narrow,
        )
        for cure, applies in zip(_CURES, worthwhile, strict=True):
            assume |= cure
            uncured = set(found) - set(cures)
            if uncured and applies:
                left = results(assume)
                cures.update(dict.fromkeys(uncured - set(left), cure))
                # Pairs that become ordered may turn out to lack a proxy fence as well.
                found = {key: row for key, row in left.items() if key % c.NATURES == c.NO_PROXY_FENCE} | found
        for key, row in sorted(found.items()):
            examples = candidates.example(row[c.NEAR : c.FAR]), candidates.example(row[c.FAR :])
            nature, cure = Nature(key % c.NATURES), cures.get(key, Assume.NOTHING)
            yield Race(unit.space, nature, row[c.PAIRS], not row[c.CAPPED], examples, cure)
