"""One row of events.sql."""

from collections.abc import Iterator
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from racetrace_trace.vocabulary import SyncKind

CONTRIBUTIONS = (SyncKind.MBARRIER_ARRIVE, SyncKind.MBARRIER_EXPECT, SyncKind.MBARRIER_COMPLETE)
MBARRIER_USES = (*CONTRIBUTIONS, SyncKind.MBARRIER_WAIT)
_BATCH_ROWS = 1 << 16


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
