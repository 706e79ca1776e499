"""Proxy fences (ISA 8.6, 8.9.5 and 9.7.13.4).

An access through another proxy looks for the generic accesses before it in a plane of the clock of its own.
A two-way fence copies all that its thread knows to that plane, which travels along the same edges as the first.
So it counts wherever it lies on the path. One-way fences come in pairs, and a relaxed signal is path enough for them.
"""

from collections import defaultdict
from functools import cache, partial

from racetrace_analyzer.ordering.atomics import Atomics
from racetrace_analyzer.ordering.clocks import EMPTY, RANK_PLANES, Plane
from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.ledger import Ledger
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import PRIVATE, Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Covers, Proxy, Role, Scope, Semantics, lanes_of

_EVERY_MAP = -1
"""The address of an acquiring fence in a trace that does not record it."""


def plane_for(site: Site) -> Plane:
    """Where an access at `site` must find the accesses of other proxies before it."""
    if site.proxy == Proxy.GENERIC:
        return Plane.GENERIC
    if site.proxy == Proxy.TENSORMAP:
        return Plane.TENSORMAP
    return Plane.MULTICAST if site.role == Role.MULTICAST else Plane.ASYNC


def _own_plane(rank: int) -> int:
    return Plane.OWN_SHARED + rank % RANK_PLANES


class Proxies:
    def __init__(self, threads: Threads, atomics: Atomics, assume: Assume) -> None:
        self._threads, self._atomics, self._assume = threads, atomics, assume
        self._released = {proxy: Ledger(threads, f"{proxy} release") for proxy in (Proxy.ASYNC, Proxy.TENSORMAP)}
        self._maps: dict[int, Ledger] = defaultdict(lambda: Ledger(threads, "tensormap acquire"))
        """By the address of a tensor map, the acquiring fences that name it."""
        self._map_states: dict[tuple[int, Warp, int, int], int] = {}
        self.has_own_planes = False

    def fence(self, warp: Warp, row: Row, site: Site) -> None:
        if site.semantics == Semantics.RELEASE:
            self._release(warp, row, site)
        elif site.semantics == Semantics.ACQUIRE:
            self._acquire(warp, row, site)
        else:
            self._two_way(warp, row)

    def _two_way(self, warp: Warp, row: Row) -> None:
        """fence.proxy.async. It orders only the state space that it names, and makes no edge between threads."""
        plane: int = Plane.ASYNC
        if row.target == Covers.OWN_SHARED:
            plane = _own_plane(warp.rank)
            self.has_own_planes = True
        self._threads.pass_on(warp, warp, row, partial(self._threads.clocks.to_plane, target=plane))

    def _release(self, warp: Warp, row: Row, site: Site) -> None:
        """The first of a one-way pair. Its token travels along every edge, and with the thread's strong writes."""
        token = self._released[site.proxy].note_fence(warp, row, self._assume.scope(site))
        self._atomics.announce(warp, token)

    def _acquire(self, warp: Warp, row: Row, site: Site) -> None:
        """The second of a pair. What preceded the first becomes known to the async proxy, or for one tensor map."""
        released, scope = self._released[site.proxy], self._assume.scope(site)
        found = list(released.known_to(warp, row.mask, scope))
        for lanes, seen in self._atomics.observed(warp, row.mask):
            found.append((lanes, released.recall(seen, warp, scope)))
        for lanes, clock in found:
            if site.proxy == Proxy.ASYNC:
                self._threads.learn(warp, lanes, self._threads.clocks.to_plane(clock, Plane.ASYNC))
            elif clock != EMPTY:
                address = row.operand if row.number else _EVERY_MAP
                self._maps[address].note(warp, lanes, row.seq, scope, clock)

    def states_for_rank(self, rank: int, states: list[int]) -> list[int]:
        """The states, with what fences for the shared memory of this one block add to the async proxy's plane."""
        clocks, pool = self._threads.clocks, self._threads.states

        @cache
        def widened(clock: int) -> int:
            return clocks.join(clock, clocks.to_plane(clock, Plane.ASYNC, source=_own_plane(rank)))

        changed = {state: pool.number(tuple(map(widened, pool.items[state]))) for state in set(states)}
        return [changed[state] for state in states]

    def state_for_map(self, address: int, warp: Warp, mask: int, state: int) -> int:
        """`state`, with what the acquiring fences that these lanes follow give them for the tensor map at `address`."""
        key = (address, warp, mask, state)
        if key not in self._map_states:
            threads, clocks = self._threads, self._threads.clocks
            lanes = list(threads.states.items[state])
            for lane in lanes_of(mask):
                known = clocks.join(lanes[lane], clocks.restrict(lanes[PRIVATE], 1 << lane))
                acquired = (self._maps[each].recall(known, warp, Scope.SYS) for each in (address, _EVERY_MAP))
                visible = clocks.to_plane(threads.join_all(acquired), Plane.TENSORMAP)
                lanes[lane] = clocks.join(lanes[lane], visible)
            self._map_states[key] = threads.states.number(tuple(lanes))
        return self._map_states[key]
