"""Feeds synchronisation events to the rules, in the order in which they happened.

A rule is a method that takes a warp, its event and the event's site. Each family has a module, and `_rules` says which
kind of event goes to which rule.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from racetrace_analyzer.ordering.atomics import Atomics
from racetrace_analyzer.ordering.barriers import Barriers
from racetrace_analyzer.ordering.coverage import FENCES, Served
from racetrace_analyzer.ordering.events import Derived, Row, rows_of
from racetrace_analyzer.ordering.groups import Groups
from racetrace_analyzer.ordering.mbarriers import Mbarriers
from racetrace_analyzer.ordering.proxies import Proxies
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.tcgen05 import Pipelines
from racetrace_analyzer.ordering.thread_sync import ThreadSync
from racetrace_analyzer.ordering.threads import WARP_BITS, Rule, Threads, Warp
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import MAX_CLUSTER, Covers, Space, SyncKind

_ENROL_AN_OBJECT = (SyncKind.MBARRIER_INIT, SyncKind.MBARRIER_COMPLETE, SyncKind.ISSUE)
_ENROL_NOBODY = (SyncKind.GROUP_COMMIT, SyncKind.GROUP_WAIT, SyncKind.MBARRIER_PHASE, Derived.TENSOR_RANGE)
_AGENTS_OF_A_WARP = 7
"""Itself, its tensor side, and its tokens in the five kinds of ledger."""


class Replay:
    def __init__(self, sites: Mapping[int, Site], threads: Threads, assume: Assume, served: Served) -> None:
        self._sites, self._threads, self._served = sites, threads, served
        self._atomics = Atomics(threads, assume, sites.values())
        self.proxies = Proxies(threads, self._atomics, assume)
        self._rules = _rules(threads, self._atomics, self.proxies, assume)
        self.has_tensor_sides = served.space == Space.TENSOR and Assume.THREAD_SYNC not in assume
        if self.has_tensor_sides:
            self._rules = ThreadSync(threads, self._rules).rules

    def run(self, events: pa.Table) -> Iterator[tuple[Warp, Row]]:
        """Yields each event just before it takes effect."""
        threads, rules, sites = self._threads, self._rules, self._sites
        now = -1
        for row in rows_of(events):
            if row.seq != now:
                threads.save(now)
                now = row.seq
            warp = threads.warp(row.key)
            yield warp, row
            if row.kind in FENCES and not self._served.is_covered(warp, row):
                self._restricted_fence(warp, row)
            elif rule := rules.get(row.kind):
                rule(warp, row, sites[row.site])
        threads.save(now)

    def _restricted_fence(self, warp: Warp, row: Row) -> None:
        """ISA 9.7.13.4: it has no effect on other memory. fence.mbarrier_init releases only the thread's own inits."""
        if self._served.inits and row.target == Covers.MBARRIER_INIT:
            self._atomics.announce(warp, self._threads.own_work(warp, row.mask, row.seq))


def _rules(threads: Threads, atomics: Atomics, proxies: Proxies, assume: Assume) -> dict[int, Rule]:
    barriers, groups, pipelines = Barriers(threads), Groups(threads, assume), Pipelines(threads, assume)
    mbarriers = Mbarriers(threads, atomics, pipelines, assume)
    in_both_orders: dict[int, Rule] = {
        Derived.SIGNAL: atomics.access,
        Derived.TENSOR_RANGE: pipelines.note_range,
        SyncKind.BARRIER_SYNC: barriers.named,
        SyncKind.BARRIER_ARRIVE: barriers.named,
        SyncKind.WARP_SYNC: barriers.warp_sync,
        SyncKind.FENCE: atomics.fence,
        SyncKind.CLUSTER_ARRIVE: mbarriers.cluster_arrive,
        SyncKind.CLUSTER_WAIT: mbarriers.cluster_wait,
        SyncKind.MBARRIER_INIT: mbarriers.initialize,
        SyncKind.MBARRIER_ARRIVE: mbarriers.contribute,
        SyncKind.MBARRIER_EXPECT: mbarriers.expect,
        SyncKind.MBARRIER_COMPLETE: mbarriers.contribute,
        SyncKind.MBARRIER_PHASE: mbarriers.end_phase,
        SyncKind.MBARRIER_WAIT: mbarriers.wait,
        SyncKind.ISSUE: pipelines.issue,
    }
    in_happens_before: dict[int, Rule] = {
        SyncKind.BLOCK_SYNC: barriers.whole_block,
        SyncKind.SHUFFLE: barriers.shuffle,
        SyncKind.WARPGROUP: groups.meet,
        SyncKind.GROUP_COMMIT: groups.commit,
        SyncKind.GROUP_WAIT: groups.wait,
        SyncKind.PROXY_FENCE: proxies.fence,
    }
    in_execution_order: dict[int, Rule] = {
        SyncKind.BLOCK_SYNC: barriers.named,
        SyncKind.SHUFFLE: barriers.warp_sync,
        SyncKind.COLLECTIVE: barriers.warp_sync,
        SyncKind.WARPGROUP: barriers.warpgroup,
    }
    return in_both_orders | (in_execution_order if Assume.EXECUTION in assume else in_happens_before)


def spare_agents(events: pa.Table, sites: Mapping[int, Site]) -> int:
    """At least as many as a replay enrols: warps, the blocks of their clusters, barriers and operations."""
    kinds, keys, places = (events[Row._fields.index(name)].to_numpy() for name in ("kind", "key", "site"))
    asynchronous_sites = [site.id for site in sites.values() if site.engine.asynchronous]
    by_an_engine = np.isin(places, asynchronous_sites) & ~np.isin(kinds, _ENROL_NOBODY)
    objects = int(np.count_nonzero(by_an_engine | np.isin(kinds, _ENROL_AN_OBJECT)))
    warps = np.unique(keys)
    blocks = np.unique(warps >> WARP_BITS)
    return 1 + _AGENTS_OF_A_WARP * len(warps) + MAX_CLUSTER * len(blocks) + objects


def replay(
    events: pa.Table, sites: Mapping[int, Site], threads: Threads, assume: Assume, space: Space
) -> Iterator[tuple[Warp, Row]]:
    return Replay(sites, threads, assume, Served(space)).run(events)
