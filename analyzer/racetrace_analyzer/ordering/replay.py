"""Feeds a unit's synchronisation events to the rules, in the order in which they happened."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from racetrace_analyzer.catalog import Site
from racetrace_analyzer.ordering.atomics import Atomics
from racetrace_analyzer.ordering.barriers import Barriers
from racetrace_analyzer.ordering.rules import Assume
from racetrace_analyzer.ordering.threads import Threads
from racetrace_trace.vocabulary import SyncKind

_STRONG_ACCESS = -1
_BATCH_ROWS = 1 << 16


def _rows(events: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in events.to_batches(_BATCH_ROWS):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def replay(events: pa.Table, sites: Mapping[int, Site], threads: Threads, assume: Assume) -> None:
    """`events` is the result of events.sql."""
    barriers, atomics = Barriers(threads), Atomics(threads, assume)
    now = -1
    for seq, kind, key, mask, epoch, site, target, detail, sources in _rows(events):
        if seq != now:
            threads.save(now)
            now = seq
        warp = threads.warp(key)
        if kind == _STRONG_ACCESS:
            atomics.access(warp, mask.bit_length() - 1, seq, epoch, sites[site], detail, target)
        elif kind == SyncKind.FENCE:
            atomics.fence(warp, mask, seq, epoch, sites[site])
        elif kind == SyncKind.BLOCK_SYNC:
            threads.end_epoch(key)
        elif kind == SyncKind.WARP_SYNC:
            barriers.warp_sync(warp, mask, seq, target)
        elif kind != SyncKind.SHUFFLE:
            barriers.named(warp, mask, seq, target, waits=kind == SyncKind.BARRIER_SYNC, last=bool(detail))
        elif Assume.SHUFFLES_FORWARD in assume:
            barriers.shuffle(warp, mask, sources)
    threads.save(now)
