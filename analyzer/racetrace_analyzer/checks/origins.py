"""The memory that a thread's stored value came from."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.queries import Database, query
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import ALL_LANES, WARP_SIZE, Op, lanes_of

_KEPT_BLOCKS = 4
_WHOLE_BLOCK = -1
"""In place of a memory: a barrier's reduction belongs to its block."""
_LOAD = ("site", "instruction", "mask", "base", "pattern", "constant", "memory")


@dataclass
class Origins:
    places: set[tuple[int, int]] = field(default_factory=set)
    """Each is a memory and an address in it."""
    constants: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    """Addresses in constant memory, by site."""

    def match(self, other: "Origins") -> bool:
        """The trace leaves out a read of constant memory that repeats another warp's."""
        recorded = self.constants.keys() & other.constants.keys()
        return self.places == other.places and all(self.constants[site] == other.constants[site] for site in recorded)


class _BlockLoads:
    def __init__(self, db: Database, launch: int, block: int) -> None:
        self._rows = query(db, "checks/origins", launch=launch, block=block).arrays()
        used = np.unique(self._rows["pattern"]).tolist()
        text = "SELECT pattern, offsets FROM stored.patterns WHERE pattern IN (SELECT unnest(?::BIGINT[]))"
        self.offsets: dict[int, list[int]] = dict(db.execute(text, [used]).fetchall())

    def before(self, store: Event, instructions: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        """The distinct loads of its warp by these instructions, latest first, with the columns `_LOAD`."""
        rows = self._rows
        chosen = (rows["warp"] == store.warp) & (rows["seq"] < store.seq) & np.isin(rows["instruction"], instructions)
        return iter(dict.fromkeys(zip(*(rows[name][chosen].tolist() for name in _LOAD), strict=True)))


class _Tracer:
    """Each query opens all of a trace's parts, and the examples of one line's stores lie in a few blocks."""

    def __init__(self, catalog: Catalog) -> None:
        db = catalog.db
        self._loads = lru_cache(_KEPT_BLOCKS)(lambda launch, block: _BlockLoads(db, launch, block))
        self._barriers = {site.instruction for site in catalog.sites.values() if site.op == Op.BARRIER}

    def trace(self, store: Event, site: Site) -> Origins:
        """The last run of each load that feeds the store, or every run if a loop carries it or an engine makes it."""
        origins = Origins()
        if not site.inputs:
            return origins
        if self._barriers.intersection(site.inputs):
            origins.places.add((_WHOLE_BLOCK, store.block))
        # Format 1 tells no call paths apart, and leaves constant memory out.
        detailed = site.own_inputs is not None
        own, carried, pool = set(site.own_inputs or ()), set(site.carried_inputs or ()), _pool(store, site)
        loads, unseen = self._loads(store.launch, store.block), dict[int, int]()
        for at, instruction, mask, base, pattern, constant, memory in loads.before(store, site.inputs):
            offsets = loads.offsets[pattern]
            if pattern >= 0:
                key = at if detailed else instruction
                lanes = unseen.get(key, 1 << store.lane if instruction in own else pool)
                offsets = [offset for lane, offset in zip(lanes_of(mask), offsets, strict=True) if lanes >> lane & 1]
                unseen[key] = lanes if instruction in carried else lanes & ~mask
            addresses = [base + offset for offset in offsets]
            if not constant:
                origins.places.update((memory, address) for address in addresses)
            elif detailed and addresses:
                origins.constants[at].update(addresses)
        return origins


def _pool(store: Event, site: Site) -> int:
    """The lanes whose loads may have reached the storing lane."""
    if site.spread is None:
        return ALL_LANES if site.pooled else 1 << store.lane
    return sum(1 << lane for lane in range(WARP_SIZE) if not (lane ^ store.lane) & ~site.spread)


_TRACERS: WeakKeyDictionary[Catalog, _Tracer] = WeakKeyDictionary()


def origins_of(catalog: Catalog, store: Event) -> Origins:
    if catalog not in _TRACERS:
        _TRACERS[catalog] = _Tracer(catalog)
    return _TRACERS[catalog].trace(store, catalog.sites[store.site])
