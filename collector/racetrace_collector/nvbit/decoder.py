"""Reads a launch's log into the trace. Where the log ends early or cannot be followed, the part before is kept."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from racetrace_collector.nvbit.accesses import Accesses, Batch, Patterns
from racetrace_collector.nvbit.launch import Launch, Numbers
from racetrace_collector.nvbit.log import HEADER, RECORD, Lanes, expand, pool_span
from racetrace_collector.nvbit.probes import Action, Probe
from racetrace_collector.nvbit.sites import Sites
from racetrace_collector.nvbit.syncs import DecodeError, Event, Syncs
from racetrace_collector.ptx.effects import Window
from racetrace_collector.recording.builder import PART_ROWS, TraceBuilder
from racetrace_collector.recording.rows import Fault
from racetrace_trace.schema import TABLES
from racetrace_trace.system.progress import Progress, no_progress
from racetrace_trace.vocabulary import ALL_LANES, WARP_SIZE, Op, SyncKind

LOG_SIZE_VARIABLE = "RACETRACE_NVBIT_LOG_MB"
Read = Callable[[int, int], bytes]
"""Takes an address on the device and a size."""
_CHUNK = 1 << 15
_OTHER_BACKEND = "`--backend cupti` checks it if the kernel has PTX"


class Decoder:
    def __init__(self, trace: TraceBuilder, progress: Progress = no_progress, chunk: int = _CHUNK) -> None:
        self.sites = Sites(trace)
        self._trace, self._progress, self._chunk = trace, progress, chunk
        self._patterns = Patterns()
        self._shuffles: dict[tuple[int, ...], int] = {}
        self._tables: dict[str, list[pa.Table]] = {"accesses": [], "syncs": []}
        self._seq = 0

    def decode(self, launch: Launch, log: int, read: Read) -> None:
        header = np.frombuffer(read(log, HEADER.itemsize), HEADER)[0]
        syncs, accesses = Syncs(launch, self._trace.regions, self._shuffle, self._seq), Accesses(launch, self._patterns)
        total, done = int(min(header["next_record"], header["kept"])), 0
        problem = None
        while done < total and problem is None:
            self._progress(f"decoding {launch.kernel}", done, total)
            count = min(self._chunk, total - done)
            records = np.frombuffer(
                read(int(header["records"]) + done * RECORD.itemsize, count * RECORD.itemsize), RECORD
            )
            first, end = pool_span(records)
            pool = np.frombuffer(read(int(header["pool"]) + 8 * first, 8 * (end - first)), np.int64)
            problem = self._decode_chunk(launch, syncs, accesses, records, expand(records, pool, first))
            done += count
        self._progress(f"decoding {launch.kernel}", total, total)
        if header["stalled"]:
            problem = problem or "the instrumentation gave up waiting for one of its own locks"
        elif header["next_record"] > total:
            problem = problem or f"its log was full after {total:,} records. Raise {LOG_SIZE_VARIABLE}"
        elif not total:
            problem = "its instrumentation did not run"
        if problem:
            self._trace.add_gap(f"kernel {launch.kernel} was checked only in part: {problem}")
        for fault in accesses.faults.values():
            self._trace.add_fault(Fault(**fault, message=None))
        self._seq = syncs.seq

    def write(self) -> None:
        self._trace.write_part({**self._tables, "patterns": self._patterns.tables})
        for pieces in (*self._tables.values(), self._patterns.tables):
            pieces.clear()

    def _shuffle(self, sources: list[int]) -> int:
        if (key := tuple(sources)) not in self._shuffles:
            self._shuffles[key] = int(self._patterns.add(np.array([sources]))[0])
        return self._shuffles[key]

    def _decode_chunk(
        self, launch: Launch, syncs: Syncs, accesses: Accesses, records: NDArray[np.void], lanes: Lanes
    ) -> str | None:
        """Returns why the log cannot be followed further, if so."""
        sites, index = np.unique(records["site"], return_inverse=True)
        if not set(sites.tolist()) <= self.sites.probes.keys():
            return "its log was overwritten, perhaps by a stray store"
        probes = [self.sites.probes[site] for site in sites.tolist()]
        is_access, window, size, writes, data, valued, ragged, allowed = np.array([_traits(p) for p in probes]).T[
            :, index
        ]
        lanes.active[:] &= allowed[:, None] >> np.arange(WARP_SIZE) & 1 != 0
        lanes.active[(data != 0) & ~launch.selects(records["block"].astype(np.int64))] = False
        partial = lanes.active & (ragged != 0)[:, None] & (lanes.addresses % size[:, None] != 0)
        lanes.active[:] &= ~partial

        # Synchronisation is followed record by record. Each access takes its place after the last such record.
        blocks, of_block = np.unique(records["block"], return_inverse=True)
        epochs = np.array([syncs.epochs.get(block, 0) for block in blocks.tolist()])[of_block]
        steps, ticks = np.ones(len(records), np.int64), np.zeros(len(records), np.int64)
        start, position, end, problem = syncs.seq, 0, len(records), None
        for at in np.flatnonzero((is_access == 0) | partial.any(axis=1)).tolist():
            site, mask, block, warp = records[at].item()[:4]
            event = Event(site, mask, block, warp, lanes.addresses[at].tolist(), lanes.values[at].tolist())
            syncs.seq += at - position + 1
            before, epoch, position = syncs.seq, syncs.epochs[block], at + 1
            try:
                self._follow(launch, syncs, event, probes[index[at]], np.flatnonzero(partial[at]).tolist())
            except DecodeError as error:
                end, problem = at, f"{error} ({self.sites.place(site)}). {_OTHER_BACKEND}"
                break
            steps[at], ticks[at] = 1 + syncs.seq - before, syncs.epochs[block] - epoch
        syncs.seq += max(end - position, 0)

        for site in np.unique(records["site"][: end + 1]).tolist():
            self.sites.describe(site)
        rows = np.flatnonzero(is_access[:end])
        seq, epochs = start + steps.cumsum() - steps, epochs + _running_sums(ticks, of_block)
        chosen = Lanes(lanes.active[rows], lanes.addresses[rows], lanes.values[rows])
        batch = Batch(
            records[rows],
            chosen,
            seq[rows],
            epochs[rows],
            window[rows],
            size[rows],
            *(flags[rows] != 0 for flags in (writes, valued)),
        )
        self._tables["accesses"] += accesses.tables(batch)
        for name, made in (("accesses", syncs.accesses), ("syncs", syncs.syncs)):
            if made:
                self._tables[name].append(pa.table(list(np.array(made).T), TABLES[name].names).cast(TABLES[name]))
                made.clear()
        if sum(piece.num_rows for pieces in self._tables.values() for piece in pieces) >= PART_ROWS:
            self.write()
        return problem

    def _follow(self, launch: Launch, syncs: Syncs, event: Event, probe: Probe, partial: list[int]) -> None:
        if probe.action == Action.UNDECODED:
            raise DecodeError(f"the instruction {probe.sass.opcode} cannot be decoded")
        if probe.action == Action.UNCHECKED:
            self._trace.add_gap(f"kernel {launch.kernel} uses textures or surfaces ({self.sites.place(event.site)})")
        for lane in partial:  # At the edge of a tile, the low bits of a cp.async's source count the bytes it skips.
            size, issue = probe.effects[0].bytes, event._replace(mask=1 << lane)
            skipped = event.addresses[lane] % size
            operation = syncs.row(issue, SyncKind.ISSUE)
            syncs.region(issue, operation, Window.GLOBAL, event.addresses[lane] - skipped, size - skipped)
        syncs.apply(event, probe)


def _traits(probe: Probe) -> tuple[int, ...]:
    if probe.action != Action.ACCESS:
        return 0, 0, 1, 0, 0, 0, 0, ALL_LANES
    effect = probe.effects[0]
    return 1, effect.window, effect.bytes, effect.op != Op.READ, probe.is_data, *(*probe.numbers, ALL_LANES)[:3]


def _running_sums(values: Numbers, groups: Numbers) -> Numbers:
    """For each value, the sum of those before it in its group."""
    order = np.argsort(groups, kind="stable")
    before = values[order].cumsum() - values[order]
    sums: Numbers = np.empty_like(before)
    sums[order] = before - before[np.searchsorted(groups[order], groups[order])]
    return sums
