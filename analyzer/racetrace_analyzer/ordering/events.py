"""The events that a replay goes through, and the queries that choose them."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from racetrace_analyzer.queries import Relation, StoredRelation, query, sql
from racetrace_trace.vocabulary import SyncKind

CONTRIBUTIONS = (SyncKind.MBARRIER_ARRIVE, SyncKind.MBARRIER_EXPECT, SyncKind.MBARRIER_COMPLETE)
MBARRIER_USES = (*CONTRIBUTIONS, SyncKind.MBARRIER_WAIT)
_BATCH_ROWS = 1 << 16
_NO_SIGNALS = """SELECT 0::BIGINT AS seq, 0 AS launch, 0 AS block, 0::TINYINT AS warp, 0 AS epoch, 0 AS site,
    0::BIGINT AS memory, 0::BIGINT AS lane, 0::BIGINT AS address WHERE false"""
_HAS_SC_FENCE = """SELECT count(*) > 0
    FROM stored.syncs SEMI JOIN {involved} USING (launch)
    SEMI JOIN (FROM stored.sites WHERE semantics = 'sc') USING (site)
    WHERE launch BETWEEN $first_launch AND $last_launch"""


class Derived(IntEnum):
    """The kinds of event that come from accesses and not from `syncs`. They sort before a sync of the same seq."""

    SIGNAL = -1
    """One lane's access where a release may be. `target` is the address and `operand` the memory."""
    TENSOR_RANGE = -2
    """Part of a pipelined operation: tensor memory from `target` up to `operand`."""
    REMOTE = -3
    """An access to the shared memory of the block with the rank `target`."""
    ON_MBARRIER = -4
    """One lane's access to the 8 bytes at `target`, which are an mbarrier at some time in the launch."""


class Row(NamedTuple):
    """One row of events.sql."""

    seq: int
    kind: int
    key: int
    mask: int
    epoch: int
    site: int
    target: int
    phase: int
    number: int
    operand: int
    sources: list[int]


def rows_of(events: pa.Table) -> Iterator[Row]:
    for batch in events.to_batches(_BATCH_ROWS):
        yield from map(partial(tuple.__new__, Row), zip(*(column.to_pylist() for column in batch.columns), strict=True))


def releasing_writes(
    site_facts: Relation, first_launch: int, last_launch: int, all_release: bool = False, fences_ordered: bool = False
) -> Relation:
    """With `fences_ordered`, also the writes that may pass on another thread's fence.sc."""
    return query(
        site_facts.db,
        "ordering/releasing_writes",
        site_facts=site_facts,
        first_launch=first_launch,
        last_launch=last_launch,
        all_release=all_release,
        fences_ordered=fences_ordered,
    )


@dataclass(frozen=True)
class Involved:
    """The clusters whose accesses a replay is to order."""

    site_facts: Relation
    clusters: Relation
    """With the columns `launch` and `cluster`."""
    first_launch: int
    last_launch: int

    def signals(
        self, all_release: bool = False, fences_ordered: bool = False, launches_meet: bool = False
    ) -> StoredRelation:
        """With `all_release` every strong write counts as a release. With `launches_meet` it reaches other launches."""
        writes = releasing_writes(self.site_facts, self.first_launch, self.last_launch, all_release, fences_ordered)
        return query(
            self.clusters.db,
            "ordering/signals",
            site_facts=self.site_facts,
            releasing_writes=writes,
            launches_meet=launches_meet,
            **self._inputs,
        ).store()

    def no_signals(self) -> StoredRelation:
        """What `signals` would find, at no cost, in a program that never releases."""
        return sql(self.clusters.db, _NO_SIGNALS).store()

    def events(
        self,
        signals: Relation,
        engines: bool,
        execution: bool = False,
        shuffles: bool = False,
        warpgroups: bool = False,
    ) -> pa.Table:
        """Rows for a replay: of execution order if `execution`, or else of happens-before."""
        return query(
            self.clusters.db,
            "ordering/events",
            site_facts=self.site_facts,
            signals=signals,
            engines=engines,
            execution=execution,
            shuffles=shuffles,
            warpgroups=warpgroups,
            **self._inputs,
        ).arrow()

    def has_sc_fence(self) -> bool:
        return bool(sql(self.clusters.db, _HAS_SC_FENCE, **self._inputs).value())

    @property
    def _inputs(self) -> dict[str, object]:
        return {"involved": self.clusters, "first_launch": self.first_launch, "last_launch": self.last_launch}
