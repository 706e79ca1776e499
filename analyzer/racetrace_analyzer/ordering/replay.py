"""Feeds synchronisation events to the rules, in the order in which they happened."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from racetrace_analyzer.ordering.atomics import Atomics
from racetrace_analyzer.ordering.barriers import Barriers
from racetrace_analyzer.ordering.events import Derived, Row, rows_of
from racetrace_analyzer.ordering.groups import Groups
from racetrace_analyzer.ordering.mbarriers import Mbarriers
from racetrace_analyzer.ordering.proxies import covers, proxy_fence
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.tcgen05 import Pipelines
from racetrace_analyzer.ordering.threads import WARP_BITS, Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import MAX_CLUSTER, Space, SyncKind

Rule = Callable[[Warp, Row, Site], None]
_FENCES = frozenset((SyncKind.FENCE, SyncKind.PROXY_FENCE))
_ENROL_NOBODY = (SyncKind.GROUP_COMMIT, SyncKind.GROUP_WAIT, SyncKind.MBARRIER_PHASE, Derived.TENSOR_RANGE)


def _rules(threads: Threads, assume: Assume, sites: Mapping[int, Site]) -> dict[int, Rule]:
    barriers, atomics, groups = Barriers(threads), Atomics(threads, assume, sites.values()), Groups(threads, assume)
    pipelines = Pipelines(threads, assume)
    mbarriers = Mbarriers(threads, atomics, pipelines, assume)
    rules: dict[int, Rule] = {
        Derived.SIGNAL: atomics.access,
        Derived.TENSOR_RANGE: lambda _, row, site: pipelines.note_range(row, site),
        SyncKind.BLOCK_SYNC: lambda warp, *_: threads.end_epoch(warp.key),
        SyncKind.BARRIER_SYNC: barriers.named,
        SyncKind.BARRIER_ARRIVE: barriers.named,
        SyncKind.WARP_SYNC: barriers.warp_sync,
        SyncKind.FENCE: atomics.fence,
        SyncKind.CLUSTER_ARRIVE: mbarriers.cluster_arrive,
        SyncKind.CLUSTER_WAIT: mbarriers.cluster_wait,
        SyncKind.MBARRIER_INIT: mbarriers.initialize,
        SyncKind.MBARRIER_ARRIVE: mbarriers.contribute,
        SyncKind.MBARRIER_COMPLETE: mbarriers.contribute,
        SyncKind.MBARRIER_PHASE: mbarriers.end_phase,
        SyncKind.MBARRIER_WAIT: mbarriers.wait,
        SyncKind.ISSUE: pipelines.issue,
    }
    if Assume.EXECUTION in assume:
        rules |= dict.fromkeys((SyncKind.SHUFFLE, SyncKind.COLLECTIVE), barriers.warp_sync)
        return rules | {
            SyncKind.BLOCK_SYNC: barriers.named,
            SyncKind.WARPGROUP: barriers.warpgroup,
            SyncKind.MBARRIER_EXPECT: mbarriers.contribute,
        }
    return rules | {
        SyncKind.SHUFFLE: barriers.shuffle,
        SyncKind.GROUP_COMMIT: groups.commit,
        SyncKind.GROUP_WAIT: groups.wait,
        SyncKind.PROXY_FENCE: lambda warp, row, site: proxy_fence(threads, warp, row, site),
    }


def spare_agents(events: pa.Table, sites: Mapping[int, Site]) -> int:
    """At least as many as a replay enrols: warps, the blocks of their clusters, barriers and operations."""
    kinds, keys, places = (events[Row._fields.index(name)].to_numpy() for name in ("kind", "key", "site"))
    own = np.isin(kinds, (SyncKind.MBARRIER_INIT, SyncKind.MBARRIER_COMPLETE, SyncKind.ISSUE))
    engines = [site.id for site in sites.values() if site.engine.asynchronous]
    own |= np.isin(places, engines) & ~np.isin(kinds, _ENROL_NOBODY)
    warps = np.unique(keys)
    return 1 + len(warps) + MAX_CLUSTER * len(np.unique(warps >> WARP_BITS)) + int(own.sum())


def replay(
    events: pa.Table, sites: Mapping[int, Site], threads: Threads, assume: Assume, space: Space
) -> Iterator[tuple[Warp, Row]]:
    """Yields each event just before it takes effect. The clocks serve `space`, as some fences cover only one."""
    rules, now = _rules(threads, assume, sites), -1
    for row in rows_of(events):
        if row.seq != now:
            threads.save(now)
            now = row.seq
        warp = threads.warp(row.key)
        yield warp, row
        if row.kind in _FENCES and not covers(row, space):
            continue
        if rule := rules.get(row.kind):
            rule(warp, row, sites[row.site])
    threads.save(now)
