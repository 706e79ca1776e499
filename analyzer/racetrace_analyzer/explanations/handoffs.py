"""Attempts to pass work from one side to the other: through a flag, or by waiting for an asynchronous operation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import NamedTuple

from racetrace_analyzer.catalog import Event
from racetrace_analyzer.explanations.event_reader import Location
from racetrace_analyzer.explanations.event_window import EventWindow
from racetrace_analyzer.explanations.moments import ACCESS, BLOCK_BARRIERS, GROUPED, Moment
from racetrace_trace.vocabulary import Covers, Scope, SyncKind, lanes_of

_MAX_FLAGS = 16


@dataclass(frozen=True)
class Flag:
    """A strong write on one side that a strong read on the other saw, or could have."""

    write: Moment
    read: Moment
    release: Moment | None
    """The widest releasing operation that goes with the write. It may be the write itself."""
    acquire: Moment | None

    def too_narrow(self, window: EventWindow) -> list[Moment]:
        parts = dict.fromkeys(part for part in (self.release, self.write, self.read, self.acquire) if part)
        return [part for part in parts if window.is_too_narrow(part)]


def flag_between(window: EventWindow) -> Flag | None:
    """The first flag that was raised after the first access and read before the second."""
    return next(_flags(window, window.first, window.second, range(window.first.seq + 1, window.second.seq)), None)


def last_flag_before(window: EventWindow) -> Flag | None:
    """The last properly fenced flag, in either direction, that precedes both accesses."""
    flags = [
        flag
        for sender, receiver in ((window.first, window.second), (window.second, window.first))
        for flag in _flags(window, replace(sender, seq=-1), receiver, range(sender.seq))
        if flag.release and flag.acquire and not flag.too_narrow(window)
    ]
    return max(flags, key=lambda flag: flag.write.seq, default=None)


class _LaneAccess(NamedTuple):
    moment: Moment
    thread: Event
    location: Location


def _flags(window: EventWindow, sender: Event, receiver: Event, times: range) -> Iterator[Flag]:
    """`times` are those at which the flag may have been raised."""
    racing = {window.site(event).place for event in window.events}
    strong = [m for m in window.moments if m.kind == ACCESS and window.site(m).scope]
    strong = [m for m in strong if window.site(m).place not in racing]
    window.reader.load_patterns(strong)
    # Between blocks, one thread often signals for all, so any thread of the block counts.
    whole_block = sender.block != receiver.block
    loads = [m for m in strong if window.site(m).observes and m.seq < receiver.seq]
    stores = [m for m in strong if window.site(m).writes and m.seq in times]
    reads = {read.location: read for read in _lanes(window, receiver, loads, whole_block) if _is_used(window, read)}
    writes = [
        write
        for write in _lanes(window, sender, stores, whole_block)
        if write.location in reads and reads[write.location].moment.seq > write.moment.seq
    ]
    for write in sorted(writes, key=lambda write: write.thread != sender)[:_MAX_FLAGS]:
        if flag := _flag(window, sender, write, reads[write.location], receiver):
            yield flag


def _lanes(window: EventWindow, side: Event, moments: list[Moment], whole_block: bool) -> list[_LaneAccess]:
    """The side's own thread comes last."""
    lanes = [
        _LaneAccess(moment, replace(side, warp=moment.warp, lane=lane), location)
        for moment in moments
        if moment.block == side.block
        for lane, location in window.reader.locations(moment)
        if whole_block or (moment.warp, lane) == (side.warp, side.lane)
    ]
    return sorted(lanes, key=lambda access: access.thread == side)


def _is_used(window: EventWindow, read: _LaneAccess) -> bool:
    return read.thread.lane not in lanes_of(window.reader.unused_lanes(read.moment, window.site(read.moment)))


def _flag(window: EventWindow, sender: Event, write: _LaneAccess, read: _LaneAccess, receiver: Event) -> Flag | None:
    """Another thread stands for a side only if a barrier lies between the two."""
    earlier = window.history(write.thread, sender.seq, write.moment.seq)
    later = window.history(read.thread, read.moment.seq, receiver.seq)
    if write.thread != sender and not (earlier := _from_first_barrier(earlier)):
        return None
    if read.thread != receiver and not (later := _from_first_barrier(later[::-1])):
        return None
    releases = [m for m in (*filter(_is_fence, earlier), write.moment) if window.site(m).semantics.releases]
    acquires = [m for m in (read.moment, *filter(_is_fence, later)) if window.site(m).semantics.acquires]
    return Flag(write.moment, read.moment, _widest(window, releases), _widest(window, acquires))


def _from_first_barrier(moments: list[Moment]) -> list[Moment]:
    return list(dropwhile(lambda moment: moment.kind not in BLOCK_BARRIERS, moments))


def _is_fence(moment: Moment) -> bool:
    return moment.kind == SyncKind.FENCE and moment.target not in (Covers.TENSOR, Covers.MBARRIER_INIT)


def _widest(window: EventWindow, moments: list[Moment]) -> Moment | None:
    return max(moments, key=lambda moment: min(window.site(moment).scope, Scope.GPU), default=None)


@dataclass(frozen=True)
class Flight:
    """The first side is an operation that its thread must wait for, with a commit and a wait_group."""

    commits: list[Moment]
    waits: list[Moment]
    handovers: list[Moment]
    """The issuer's arrivals that the second side waited for. If it is the same thread, the second access itself."""
    end: int

    @property
    def in_time(self) -> list[Moment]:
        """The waits that the second side comes after."""
        deadline = self.handovers[-1].seq if self.handovers else self.end
        return [wait for wait in self.waits if wait.seq < deadline]

    def newer_groups(self, moment: Moment) -> int:
        """The largest count with which a wait at this moment covers the operation; -1 if it is not committed."""
        return sum(commit.seq < moment.seq for commit in self.commits) - 1

    def covers(self, wait: Moment) -> bool:
        return wait.number <= self.newer_groups(wait)


def flight_of(window: EventWindow) -> Flight | None:
    first, second, engine = window.first, window.second, window.site(window.first).engine
    if engine not in GROUPED:
        return None
    issuer = window.history(first, after=first.seq)
    grouped = [moment for moment in issuer if window.site(moment).engine == engine]
    handovers = [moment for moment in issuer if moment.is_(second)][:1]
    if handovers and not engine.warp_wide and first.lane != second.lane:
        handovers = []
    links = window.links(issuer, window.history(second, first.seq, second.seq))
    return Flight(
        [moment for moment in grouped if moment.kind == SyncKind.GROUP_COMMIT],
        [moment for moment in grouped if moment.kind == SyncKind.GROUP_WAIT],
        handovers or [arrival for arrival, _ in links],
        second.seq,
    )
