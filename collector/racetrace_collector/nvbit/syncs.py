"""Turns the log's synchronisation records into rows, by following the state of each barrier.

A warp logs its arrival before it arrives. So a round is whole in the log before anything that waited for it.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from racetrace_collector.nvbit.launch import Launch
from racetrace_collector.nvbit.probes import Action, Probe
from racetrace_collector.ptx.effects import Window
from racetrace_collector.recording.regions import Region, RegionPatterns
from racetrace_trace.vocabulary import (
    ALL_LANES,
    MAX_CLUSTER,
    RANK_SHIFT,
    WARP_SIZE,
    Space,
    SyncKind,
    first_lane,
    lanes_of,
)

_BARRIERS = 16


class DecodeError(Exception):
    """The log contradicts what is known of the hardware, so its rest cannot be trusted."""


class Event(NamedTuple):
    site: int
    mask: int
    block: int
    warp: int
    addresses: list[int]
    values: list[int]

    def alike(self) -> dict[tuple[int, int], int]:
        """Its lanes, grouped by address and value."""
        masks: dict[tuple[int, int], int] = defaultdict(int)
        for lane in lanes_of(self.mask):
            masks[self.addresses[lane], self.values[lane]] |= 1 << lane
        return masks


@dataclass
class _Round:
    phase: int = 0
    count: int = 0
    waiting: list[Event] = field(default_factory=list)
    arrived: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """By warp, the lanes that have come since the warp last counted."""
    warps: int = 0
    announced: bool = False


@dataclass
class _Block:
    live: list[int]
    rounds: dict[int, _Round] = field(default_factory=lambda: defaultdict(_Round))
    meetings: dict[tuple[int, int, int], list[Event]] = field(default_factory=lambda: defaultdict(list))
    cluster_rounds: dict[tuple[int, int], int] = field(default_factory=lambda: defaultdict(int))
    targets: dict[tuple[int, int], Event] = field(default_factory=dict)


@dataclass
class _Mbarrier:
    expected: int
    pending: int
    phase: int = 0
    bytes: int = 0


class Syncs:
    def __init__(self, launch: Launch, regions: RegionPatterns, pattern: Callable[[list[int]], int], seq: int) -> None:
        self._launch, self._regions, self._pattern = launch, regions, pattern
        self.seq = seq
        self.epochs: dict[int, int] = defaultdict(int)
        self.syncs: list[tuple[int, ...]] = []
        self.accesses: list[tuple[int, ...]] = []
        """Rows in the order of their tables' columns."""
        self._blocks: dict[int, _Block] = {}
        self._mbarriers: dict[tuple[int, int], _Mbarrier] = {}
        self._rules: dict[Action, Callable[[Event, Probe], None]] = {
            Action.MARK: lambda event, probe: self._mark(event, *probe.numbers),
            Action.BARRIER: self._barrier,
            Action.WARP_SYNC: self._warp_sync,
            Action.SHUFFLE: self._shuffle,
            Action.EXIT: self._exit,
            Action.CLUSTER_ARRIVE: self._cluster_barrier,
            Action.CLUSTER_WAIT: self._cluster_barrier,
            Action.MBARRIER_INIT: self._initialize,
            Action.MBARRIER_INVAL: self._initialize,
            Action.MBARRIER_ARRIVE: self._arrive,
            Action.MBARRIER_WAIT: self._wait,
            Action.TARGET: self._target,
            Action.COPY: self._copy,
        }

    def apply(self, event: Event, probe: Probe) -> None:
        if rule := self._rules.get(probe.action):
            rule(event, probe)

    def region(self, event: Event, operation: int, window: Window, address: int, size: int) -> None:
        """Adds a run of bytes that an asynchronous operation accesses."""
        launch, space = self._launch, Space.GLOBAL if window == Window.GLOBAL else Space.SHARED
        if not launch.selects(np.array([event.block]))[0]:
            return
        allocation = launch.shared_allocation
        if space == Space.GLOBAL:
            allocation = int(launch.allocations_of(np.array([address]))[0][0])
        pattern = self._regions.number(Region.span(address, size))
        self.accesses.append((operation, *self._who(event), space, allocation, address, pattern, 0))

    def row(self, event: Event, kind: int, target: int = 0, phase: int = 0, count: int = 0, operand: int = 0) -> int:
        self.syncs.append((self.seq, *self._who(event), kind, target, phase, count, operand))
        self.seq += 1
        return self.seq - 1

    def _who(self, event: Event) -> tuple[int, ...]:
        return self._launch.number, event.block, event.warp, self.epochs[event.block], event.site, event.mask

    def _block(self, event: Event) -> _Block:
        if event.block not in self._blocks:
            lanes = (min(WARP_SIZE, self._launch.threads - warp * WARP_SIZE) for warp in range(self._launch.warps))
            self._blocks[event.block] = _Block([(1 << count) - 1 for count in lanes])
        return self._blocks[event.block]

    def _mark(self, event: Event, kind: int, target: int, count: int) -> None:
        self.row(event, kind, target, count=count)

    def _barrier(self, event: Event, probe: Probe) -> None:
        (only_arrives, shift), block, lane = probe.numbers, self._block(event), first_lane(event.mask)
        number = event.addresses[lane] % _BARRIERS
        current = block.rounds[number]
        current.count = event.values[lane] >> shift & 0xFFF
        current.arrived[event.warp] |= event.mask
        if only_arrives:
            current.announced = True
            self.row(event, SyncKind.BARRIER_ARRIVE, number, current.phase, current.count)
        else:
            current.waiting.append(event)
        self._settle(block, number, event.warp)

    def _settle(self, block: _Block, number: int, warp: int) -> None:
        """A warp counts once all its live lanes have come. Exited warps are not waited for."""
        current = block.rounds[number]
        if warp in current.arrived and not block.live[warp] & ~current.arrived[warp]:
            del current.arrived[warp]
            current.warps += 1
        live = len(block.live) - block.live.count(0)
        stranded = not current.announced and current.warps == live
        if not current.warps or (current.warps < (current.count // WARP_SIZE or live) and not stranded):
            return
        # The first lanes of a warp that has not counted yet belong to the next round.
        through = [event for event in current.waiting if event.warp not in current.arrived]
        whole = not current.announced and sum(event.mask.bit_count() for event in through) == self._launch.threads
        for event in sorted(through, key=lambda event: event.warp):
            self.row(
                event, SyncKind.BLOCK_SYNC if whole else SyncKind.BARRIER_SYNC, number, current.phase, current.count
            )
        if whole:
            self.epochs[through[0].block] += 1
        left = [event for event in current.waiting if event.warp in current.arrived]
        block.rounds[number] = _Round(current.phase + 1, current.count, left, current.arrived)

    def _warp_sync(self, event: Event, probe: Probe) -> None:
        (kind, present), block = probe.numbers, self._block(event)
        for (_, members), mask in event.alike().items():
            if present:
                if team := members & mask:
                    self.row(event._replace(mask=team), kind, team)
            else:
                block.meetings[event.warp, kind, members].append(event._replace(mask=mask))
                self._meet(block, (event.warp, kind, members))

    def _meet(self, block: _Block, key: tuple[int, int, int]) -> None:
        (warp, kind, members), team = key, 0
        for event in block.meetings[key]:
            team |= event.mask
        if not members & block.live[warp] & ~team:
            for event in block.meetings.pop(key):
                self.row(event, kind, team)

    def _shuffle(self, event: Event, probe: Probe) -> None:
        segment = probe.numbers[0]
        sources = [lane & segment | event.values[lane] & ~segment & WARP_SIZE - 1 for lane in lanes_of(event.mask)]
        self.row(event, SyncKind.SHUFFLE, event.mask, operand=self._pattern(sources))

    def _exit(self, event: Event, probe: Probe) -> None:
        block = self._block(event)
        block.live[event.warp] &= ALL_LANES ^ event.mask
        if self._launch.cluster_size > 1:
            self.row(event, SyncKind.EXIT)
        for key in [key for key in block.meetings if key[0] == event.warp]:
            self._meet(block, key)
        for number in list(block.rounds):
            self._settle(block, number, event.warp)
        if not any(block.live):
            del self._blocks[event.block]

    def _cluster_barrier(self, event: Event, probe: Probe) -> None:
        """Each thread arrives once in a round, so its own count is the round."""
        rounds, arrives = self._block(event).cluster_rounds, probe.action == Action.CLUSTER_ARRIVE
        phase = rounds[event.warp, first_lane(event.mask)]
        self.row(event, SyncKind.CLUSTER_ARRIVE if arrives else SyncKind.CLUSTER_WAIT, phase=phase - (not arrives))
        for lane in lanes_of(event.mask):
            rounds[event.warp, lane] += arrives

    def _key(self, event: Event, address: int) -> tuple[int, int]:
        return self._launch.locate(event.block)[0], self._launch.shared_address(address)

    def _find(self, key: tuple[int, int]) -> _Mbarrier:
        if key not in self._mbarriers:
            raise DecodeError("an mbarrier is used whose init was not seen")
        return self._mbarriers[key]

    def _initialize(self, event: Event, probe: Probe) -> None:
        for (address, value), mask in event.alike().items():
            key, lanes = self._key(event, address), event._replace(mask=mask)
            if probe.action == Action.MBARRIER_INVAL:
                self._mbarriers.pop(key, None)
                self.row(lanes, SyncKind.MBARRIER_INVAL, key[1])
                continue
            count = probe.numbers[0] - (value >> probe.numbers[1])
            if not 0 < count < 1 << 20:
                raise DecodeError(f"an mbarrier seems to expect {count} arrivals")
            self._mbarriers[key] = _Mbarrier(count, count)
            self.row(lanes, SyncKind.MBARRIER_INIT, key[1], count=count)

    def _advance(self, event: Event, key: tuple[int, int]) -> None:
        barrier = self._mbarriers[key]
        if barrier.pending < 0:
            raise DecodeError("an mbarrier gets more arrivals than its phase expects")
        if barrier.pending == barrier.bytes == 0:
            self.row(event, SyncKind.MBARRIER_PHASE, key[1], barrier.phase)
            barrier.phase, barrier.pending = barrier.phase + 1, barrier.expected

    def _arrive(self, event: Event, probe: Probe) -> None:
        once, counted, sign, drops = probe.numbers
        for (address, value), lanes in event.alike().items():
            barrier, count = self._find(key := self._key(event, address)), once + counted * value
            together = count * lanes.bit_count() <= barrier.pending
            for mask in [lanes] if together else [1 << lane for lane in lanes_of(lanes)]:
                part, arrivals, size = event._replace(mask=mask), count * mask.bit_count(), value * mask.bit_count()
                if size >= 1 << 31 and sign:
                    raise DecodeError(f"an mbarrier seems to expect {size} bytes")
                if sign:
                    self.row(part, SyncKind.MBARRIER_EXPECT, key[1], barrier.phase, sign * size)
                    barrier.bytes += sign * size
                if (count or not sign) and arrivals <= barrier.pending:
                    self.row(part, SyncKind.MBARRIER_ARRIVE, key[1], barrier.phase, arrivals)
                barrier.pending -= arrivals
                barrier.expected -= arrivals * drops
                self._advance(part, key)

    def _wait(self, event: Event, probe: Probe) -> None:
        """It passed on the latest phase of its parity. The log may be a phase further on by now, never behind."""
        for (address, value), mask in event.alike().items():
            barrier = self._find(key := self._key(event, address))
            phase = barrier.phase - 1 - ((barrier.phase - 1 ^ value >> 31 ^ probe.numbers[0]) & 1)
            if phase < -1:
                raise DecodeError("a wait passed on an mbarrier phase whose end was not seen")
            self.row(event._replace(mask=mask), SyncKind.MBARRIER_WAIT, key[1], phase)

    def _target(self, event: Event, probe: Probe) -> None:
        self._block(event).targets[event.warp, event.mask] = event

    def _copy(self, event: Event, probe: Probe) -> None:
        """It completes in the log when it is issued, as on the executor. Only a wait makes that known."""
        (fixed, multicast), (write, read, _), launch = probe.numbers, probe.effects, self._launch
        if (target := self._block(event).targets.pop((event.warp, event.mask), None)) is None:
            raise DecodeError("the operands of a copy were recorded for different lanes")
        for mask in [1 << lane for lane in lanes_of(event.mask)] if fixed else [event.mask]:
            lane, issue = first_lane(mask), event._replace(mask=mask)
            size, operation = fixed or 16 * (event.values[lane] & 0xFFFF), self.row(issue, SyncKind.ISSUE)
            if not size:
                continue
            if read.window != Window.LOCAL:
                self.region(issue._replace(site=event.site + 1), operation, read.window, event.addresses[lane], size)
            if write.window == Window.GLOBAL:
                self.region(issue, operation, write.window, target.addresses[lane], size)
                continue
            for rank in lanes_of(event.values[lane] >> 16) if multicast else [None]:
                address = launch.shared_address(target.addresses[lane], rank)
                self.region(issue, operation, write.window, address, size)
                key = self._key(event, launch.shared_address(target.values[lane], rank))
                barrier, signal = self._find(key), issue._replace(site=event.site + 2)
                completed = operation * MAX_CLUSTER + (address >> RANK_SHIFT) % MAX_CLUSTER
                self.row(signal, SyncKind.MBARRIER_COMPLETE, key[1], barrier.phase, size, completed)
                barrier.bytes -= size
                self._advance(signal, key)
