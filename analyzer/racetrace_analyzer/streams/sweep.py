"""Checks each call's bytes against those of earlier calls.

Only a stream's latest access to a byte from each source line is kept: whoever is ordered after that one is ordered
after the earlier ones too. What the host has waited for is forgotten. So the work is linear in the calls.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from typing import NamedTuple

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.ordering.streams import HostCall, StreamOrder
from racetrace_analyzer.ordering.threads import WARP_BITS, WHOLE_BLOCK
from racetrace_analyzer.sites import Site
from racetrace_analyzer.streams.accesses import Footprint
from racetrace_analyzer.streams.observations import writes_of
from racetrace_analyzer.streams.shadow import Shadow
from racetrace_trace.vocabulary import Scope, Semantics

_PARTNERS = 64
_FEW_STREAMS = 32
_PAGE_BITS, _ONE_PAGE_BITS = 16, 62
"""The coarse pass has few runs, and long ones."""


@dataclass
class Clash:
    """The races between two sources: sites or host calls."""

    first: Footprint
    second: Footprint
    address: int
    bytes: int = 0
    calls: set[int] = field(default_factory=set)
    """The later call of every pair."""


class Source(NamedTuple):
    """A site in one memory synchronisation domain, or a host call's name, with the place of the call."""

    writes: bool
    site: int | None = None
    domain: int | None = None
    name: str = ""
    caller: int | None = None
    staged: bool = False


class ClashKey(NamedTuple):
    first: Source
    second: Source
    allocation: int
    equal: bool
    """The second side changed nothing."""
    stale: bool


Clashes = dict[ClashKey, Clash]


@dataclass
class _History:
    shadow: Shadow[Footprint]
    latest: dict[Hashable, HostCall] = field(default_factory=dict)
    """For each stream."""


def morally_strong(first: Site, second: Site, same_domain: bool) -> bool:
    """ISA 8.7, for threads of two launches."""
    scope = Scope.GPU if same_domain else Scope.SYS
    in_scope = first.scope >= scope and second.scope >= scope
    overlap_completely = first.element_bytes == second.element_bytes
    both_atomic = first.updates and second.updates
    return in_scope and (overlap_completely or both_atomic)


def only_volatile(first: Site, second: Site, same_domain: bool) -> bool:
    return morally_strong(first, second, same_domain) and Semantics.VOLATILE in (first.semantics, second.semantics)


class Sweep:
    def __init__(
        self,
        calls: Mapping[int, HostCall],
        catalog: Catalog,
        order: StreamOrder,
        agents: Mapping[Hashable, int],
        coarse: bool = False,
    ) -> None:
        self._calls, self._order, self._agents, self._coarse = calls, order, agents, coarse
        self._sites, self._launches = catalog.sites, catalog.launches
        self._histories: dict[int, dict[Source, _History]] = defaultdict(dict)
        self._clashes: Clashes = {}
        self._precedes = cache(lambda call, clock: order.precedes(calls[call], clock))

    def run(self, footprints: Iterable[Footprint]) -> Clashes:
        """`footprints` are in order of call."""
        for number, group in groupby(footprints, key=lambda footprint: footprint.call):
            if number not in self._order.moments:
                continue
            call, own = self._calls[number], list(group)
            for footprint in own:
                self._check(call, footprint)
            for footprint in own:
                self._remember(call, footprint)
            self._precedes.cache_clear()
        return self._clashes

    def _remember(self, call: HostCall, footprint: Footprint) -> None:
        histories, source = self._histories[footprint.allocation], self._source(call, footprint)
        if source not in histories:
            histories[source] = _History(Shadow(_ONE_PAGE_BITS if self._coarse else _PAGE_BITS))
        owner: Hashable = call.queue
        if witness := footprint.witness:  # Another launch may acquire one thread's access and not the next one's.
            owner = call.queue, witness.warp_key, witness.lane
        histories[source].shadow.add(footprint.low, footprint.high, owner, footprint)
        histories[source].latest[call.queue] = call

    def _source(self, call: HostCall, footprint: Footprint) -> Source:
        if self._coarse:
            return Source(footprint.writes)
        if footprint.site is None or call.launch is None:
            return Source(footprint.writes, name=call.name, caller=call.caller, staged=bool(call.staged))
        return Source(footprint.writes, footprint.site, self._launches[call.launch].domain, caller=call.caller)

    def _conflict(self, old: Source, new: Source) -> bool:
        if not (old.writes or new.writes):
            return False
        if old.site is None or new.site is None:
            return True
        pair = self._sites[old.site], self._sites[new.site], old.domain == new.domain
        return not morally_strong(*pair) or only_volatile(*pair)

    def _check(self, call: HostCall, now: Footprint) -> None:
        moments, precedes, own = self._order.moments[call.call], self._precedes, self._source(call, now)
        clock = self._order.clocks.join(moments.start if now.early else moments.waited, now.clock)
        # ld.global.nc is outside the memory model (ISA 8.1): it is sure to see only what preceded its launch.
        seen = moments.start if now.site is not None and self._sites[now.site].noncoherent else clock
        for source, history in self._histories[now.allocation].items():
            if not self._conflict(source, own) or self._all_precede(history, seen):
                continue
            for low, high, entries in history.shadow.runs(now.low, now.high):
                over, partners = [], 0
                for owner, old in entries.items():
                    if precedes(old.call, moments.host):
                        over.append(owner)
                    elif not precedes(old.call, seen) and not self._acquired(old, seen):
                        stale = seen != clock and (precedes(old.call, clock) or self._acquired(old, clock))
                        self._note(ClashKey(source, own, now.allocation, now.equal, stale), old, now, low, high)
                        partners += 1
                        if partners == _PARTNERS:
                            break
                for owner in over:
                    del entries[owner]

    def _all_precede(self, history: _History, clock: int) -> bool:
        """A shortcut, which pays only if there are few streams."""
        latest = history.latest.values()
        return len(latest) <= _FEW_STREAMS and all(self._precedes(call.call, clock) for call in latest)

    def _acquired(self, old: Footprint, clock: int) -> bool:
        """Whether the clock knows the thread at that access, its block after that epoch, or the write itself."""
        if not (witness := old.witness):
            return False
        knows, lanes = self._order.clocks.knows, 1 << witness.lane
        if knows(clock, self._agents[witness.warp_key], witness.seq, lanes):
            return True
        if knows(clock, self._agents[witness.warp_key >> WARP_BITS << WARP_BITS | WHOLE_BLOCK], witness.epoch, 1):
            return True
        writes = self._agents.get(writes_of(witness.warp_key, old.low)) if old.writes else None
        return writes is not None and knows(clock, writes, witness.seq, lanes)

    def _note(self, key: ClashKey, old: Footprint, now: Footprint, low: int, high: int) -> None:
        clash = self._clashes.get(key) or self._clashes.setdefault(key, Clash(old, now, low))
        clash.bytes += high - low
        clash.calls.add(now.call)
