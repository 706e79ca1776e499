"""Follows a launch's synchronisation record by record. Each access takes its place after the last such record."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from racetrace_collector.nvbit import actions
from racetrace_collector.nvbit.accesses import Patterns
from racetrace_collector.nvbit.actions import Plain
from racetrace_collector.nvbit.barriers import Barriers
from racetrace_collector.nvbit.launch import Flags, Numbers
from racetrace_collector.nvbit.log import Chunk
from racetrace_collector.nvbit.mbarriers import Mbarriers
from racetrace_collector.nvbit.rows import DecodeError, Event, Rows
from racetrace_collector.nvbit.sites import Sites
from racetrace_collector.ptx.effects import Window
from racetrace_trace.vocabulary import SyncKind, lanes_of

_OTHER_BACKEND = "`--backend cupti` checks it if the kernel has PTX"


class Order(NamedTuple):
    """Where each record of a chunk stands in the trace."""

    seq: Numbers
    epoch: Numbers
    followed: int
    """The number of records before the `problem`."""
    problem: str | None


class Syncs:
    def __init__(self, rows: Rows, sites: Sites, patterns: Patterns, gap: Callable[[str], None]) -> None:
        self.rows, self._sites, self._patterns, self._gap = rows, sites, patterns, gap
        self._barriers, self._mbarriers = Barriers(rows), Mbarriers(rows)

    def follow(self, chunk: Chunk, synchronises: Flags, ragged: Flags) -> Order:
        """Every record has a seq of its own, and the rows that it makes come after that."""
        rows, count = self.rows, len(chunk.records)
        blocks, of_block = np.unique(chunk.records["block"], return_inverse=True)
        first_epochs = np.array([rows.epochs.get(block, 0) for block in blocks.tolist()])[of_block]
        first_seq = rows.seq
        seqs_taken = np.ones(count, np.int64)
        epochs_ended = np.zeros(count, np.int64)
        numbered, followed, problem = 0, count, None
        for at in np.flatnonzero(synchronises | ragged.any(axis=1)).tolist():
            site, mask, block, warp, *_ = chunk.records[at].item()
            event = Event(site, mask, block, warp, chunk.addresses[at].tolist(), chunk.values[at].tolist())
            rows.seq += at + 1 - numbered
            numbered = at + 1
            seq, epoch = rows.seq, rows.epochs[block]
            try:
                self._apply(event, ragged[at])
            except DecodeError as error:
                followed, problem = at, f"{error} ({self._sites.place(site)}). {_OTHER_BACKEND}"
                break
            seqs_taken[at] += rows.seq - seq
            epochs_ended[at] = rows.epochs[block] - epoch
        rows.seq += max(followed - numbered, 0)
        seqs = first_seq + seqs_taken.cumsum() - seqs_taken
        return Order(seqs, first_epochs + _running_sums(epochs_ended, of_block), followed, problem)

    def _apply(self, event: Event, ragged: Flags) -> None:
        probe = self._sites.probes[event.site]
        match action := probe.action:
            case actions.BlockBarrier():
                self._barriers.arrive(event, action)
            case actions.Meeting():
                self._barriers.meet(event, action)
            case Plain.EXIT:
                self._barriers.exit(event)
            case Plain.CLUSTER_ARRIVE:
                self._barriers.arrive_in_cluster(event)
            case Plain.CLUSTER_WAIT:
                self._barriers.wait_for_cluster(event)
            case actions.Mark(kind, target, count):
                self.rows.sync(event, kind, target, count=count)
            case actions.Shuffle():
                sources = tuple(action.source(lane, event.values[lane]) for lane in lanes_of(event.mask))
                self.rows.sync(event, SyncKind.SHUFFLE, event.mask, operand=self._patterns.of_shuffle(sources))
            case actions.MbarrierInit():
                self._mbarriers.initialize(event, action)
            case Plain.MBARRIER_INVAL:
                self._mbarriers.invalidate(event)
            case actions.MbarrierArrive():
                self._mbarriers.arrive(event, action)
            case actions.MbarrierWait():
                self._mbarriers.wait(event, action)
            case Plain.TARGET:
                self._mbarriers.note_target(event)
            case actions.Copy():
                self._mbarriers.copy(event, action, probe.effects)
            case actions.Access():
                for lane in np.flatnonzero(ragged).tolist():
                    self._read_ragged(event.only(1 << lane), event.addresses[lane], probe.effects[0].bytes)
            case Plain.UNCHECKED:
                place = self._sites.place(event.site)
                self._gap(f"kernel {self.rows.launch.kernel} uses textures or surfaces ({place})")
            case Plain.UNDECODED:
                raise DecodeError(f"the instruction {probe.sass.opcode} cannot be decoded")

    def _read_ragged(self, event: Event, address: int, size: int) -> None:
        skipped = address % size
        operation = self.rows.sync(event, SyncKind.ISSUE)
        self.rows.region(event, operation, Window.GLOBAL, address - skipped, size - skipped)


def _running_sums(values: Numbers, groups: Numbers) -> Numbers:
    """For each value, the sum of those before it in its group."""
    order = np.argsort(groups, kind="stable")
    before = values[order].cumsum() - values[order]
    sums: Numbers = np.empty_like(before)
    sums[order] = before - before[np.searchsorted(groups[order], groups[order])]
    return sums
