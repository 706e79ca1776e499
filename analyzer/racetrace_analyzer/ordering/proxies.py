"""Proxy fences (ISA 8.9.5 and 9.7.13.4).

A fence copies all that its thread knows to another plane of the clock, and that plane travels along the same edges.
So a fence counts wherever it lies on the path from a generic access to an access through another proxy.
"""

from enum import IntEnum

from racetrace_analyzer.ordering.events import Row
from racetrace_analyzer.ordering.threads import Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Covers, Proxy, Space


class Plane(IntEnum):
    GENERIC = 0
    ASYNC = 1
    MAP_RELEASED = 2
    MAP_ACQUIRED = 3


_SPACES: dict[int, Space] = {
    Covers.GLOBAL: Space.GLOBAL,
    Covers.SHARED: Space.SHARED,
    Covers.OWN_SHARED: Space.SHARED,
    Covers.TENSOR: Space.TENSOR,
}


def plane_for(site: Site) -> Plane:
    """Where an access at `site` must find the generic accesses before it."""
    return {Proxy.ASYNC: Plane.ASYNC, Proxy.TENSORMAP: Plane.MAP_ACQUIRED}.get(site.proxy, Plane.GENERIC)


def covers(row: Row, space: Space) -> bool:
    return row.target == Covers.ALL or _SPACES.get(row.target) == space


def proxy_fence(threads: Threads, warp: Warp, row: Row, site: Site) -> None:
    source, target = Plane.GENERIC, Plane.ASYNC if site.proxy == Proxy.ASYNC else Plane.MAP_RELEASED
    if site.proxy == Proxy.TENSORMAP and site.semantics.acquires:
        source, target = Plane.MAP_RELEASED, Plane.MAP_ACQUIRED
    clocks, epochs = threads.clocks, threads.earlier_epochs(warp, row.epoch)
    for clock, mask in warp.viewpoints(row.mask).items():
        threads.learn(warp, mask, clocks.copy_plane(clocks.join(clock, epochs), source, target))
    own = clocks.restrict(warp.private, row.mask)
    if source == Plane.GENERIC and warp.agent is not None:
        own = clocks.join(own, clocks.entry(warp.agent, row.seq - 1, row.mask))
    threads.learn_privately(warp, clocks.copy_plane(own, source, target))
