"""Attempts to pass work from one side to the other: through a flag, or by waiting for an asynchronous operation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from racetrace_analyzer.catalog import Event
from racetrace_analyzer.explanations.event_reader import Location
from racetrace_analyzer.explanations.event_window import EventWindow
from racetrace_analyzer.explanations.moments import ACCESS, BLOCK_BARRIERS, GROUPED, Moment
from racetrace_trace.vocabulary import Covers, Scope, SyncKind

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
        return [part for part in parts if window.sites[part.site].scope < window.scope]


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


def _flags(window: EventWindow, sender: Event, receiver: Event, times: range) -> Iterator[Flag]:
    """Between blocks, one thread often signals for all, so any thread of the block counts."""
    sites, reader, apart = window.sites, window.reader, sender.block != receiver.block
    racing = {sites[event.site].place for event in window.events}
    strong = [
        m for m in window.moments if m.kind == ACCESS and sites[m.site].scope and sites[m.site].place not in racing
    ]
    reader.load_patterns(strong)

    def lanes(side: Event, moments: list[Moment]) -> Iterator[tuple[Moment, Event, Location]]:
        """The side's own thread comes last."""
        for own in (False, True) if apart else (True,):
            for moment in (moment for moment in moments if moment.block == side.block):
                for lane, location in reader.locations(moment):
                    if own == ((moment.warp, lane) == (side.warp, side.lane)):
                        yield moment, replace(side, warp=moment.warp, lane=lane), location

    reads = {
        location: (read, observer)
        for read, observer, location in lanes(
            receiver, [m for m in strong if sites[m.site].observes and m.seq < receiver.seq]
        )
        if not reader.unused_lanes(read, sites[read.site]) >> observer.lane & 1
    }
    writes = [
        (write, writer, location)
        for write, writer, location in lanes(sender, [m for m in strong if sites[m.site].writes and m.seq in times])
        if location in reads and reads[location][0].seq > write.seq
    ]
    for write, writer, location in sorted(writes, key=lambda found: found[1] != sender)[:_MAX_FLAGS]:
        read, observer = reads[location]
        earlier, later = window.history(writer, sender.seq, write.seq), window.history(observer, read.seq, receiver.seq)
        if writer != sender:
            earlier = _from_first_barrier(earlier)
        if observer != receiver:
            later = _from_first_barrier(later[::-1])
        if (writer == sender or earlier) and (observer == receiver or later):
            releases = [m for m in (*filter(_is_fence, earlier), write) if sites[m.site].semantics.releases]
            acquires = [m for m in (read, *filter(_is_fence, later)) if sites[m.site].semantics.acquires]
            yield Flag(write, read, _widest(window, releases), _widest(window, acquires))


def _from_first_barrier(moments: list[Moment]) -> list[Moment]:
    return moments[next((i for i, moment in enumerate(moments) if moment.kind in BLOCK_BARRIERS), len(moments)) :]


def _is_fence(moment: Moment) -> bool:
    return moment.kind == SyncKind.FENCE and moment.target not in (Covers.TENSOR, Covers.MBARRIER_INIT)


def _widest(window: EventWindow, moments: list[Moment]) -> Moment | None:
    return max(moments, key=lambda moment: min(window.sites[moment.site].scope, Scope.GPU), default=None)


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
        return [wait for wait in self.waits if wait.seq < (self.handovers[-1].seq if self.handovers else self.end)]

    def newer_groups(self, moment: Moment) -> int:
        """The largest count with which a wait at this moment covers the operation; -1 if it is not committed."""
        return sum(commit.seq < moment.seq for commit in self.commits) - 1

    def covers(self, wait: Moment) -> bool:
        return wait.number <= self.newer_groups(wait)


def flight_of(window: EventWindow) -> Flight | None:
    first, second, engine = window.first, window.second, window.sites[window.first.site].engine
    if engine not in GROUPED:
        return None
    issuer = window.history(first, after=first.seq)
    grouped = [moment for moment in issuer if window.sites[moment.site].engine == engine]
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
