"""Attempts to pass work from one side to the other: through a flag, or by waiting for an asynchronous operation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from racetrace_analyzer.catalog import Event
from racetrace_analyzer.explanations.moments import ACCESS, BLOCK_BARRIERS, GROUPED, Moment
from racetrace_analyzer.explanations.scene import Location, Scene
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

    def too_narrow(self, scene: Scene) -> list[Moment]:
        parts = dict.fromkeys(part for part in (self.release, self.write, self.read, self.acquire) if part)
        return [part for part in parts if scene.sites[part.site].scope < scene.scope]


def flag_between(scene: Scene) -> Flag | None:
    """The first flag that was raised after the first access and read before the second."""
    return next(_flags(scene, scene.first, scene.second, range(scene.first.seq + 1, scene.second.seq)), None)


def last_flag_before(scene: Scene) -> Flag | None:
    """The last properly fenced flag, in either direction, that precedes both accesses."""
    flags = [
        flag
        for sender, receiver in ((scene.first, scene.second), (scene.second, scene.first))
        for flag in _flags(scene, replace(sender, seq=-1), receiver, range(sender.seq))
        if flag.release and flag.acquire and not flag.too_narrow(scene)
    ]
    return max(flags, key=lambda flag: flag.write.seq, default=None)


def _flags(scene: Scene, sender: Event, receiver: Event, times: range) -> Iterator[Flag]:
    """Between blocks, one thread often signals for all, so any thread of the block counts."""
    sites, stage, apart = scene.sites, scene.stage, sender.block != receiver.block
    racing = {sites[event.site].place for event in scene.events}
    strong = [
        m for m in scene.moments if m.kind == ACCESS and sites[m.site].scope and sites[m.site].place not in racing
    ]
    stage.load_patterns(strong)

    def lanes(side: Event, moments: list[Moment]) -> Iterator[tuple[Moment, Event, Location]]:
        """The side's own thread comes last."""
        for own in (False, True) if apart else (True,):
            for moment in (moment for moment in moments if moment.block == side.block):
                for lane, location in stage.locations(moment):
                    if own == ((moment.warp, lane) == (side.warp, side.lane)):
                        yield moment, replace(side, warp=moment.warp, lane=lane), location

    reads = {
        location: (read, reader)
        for read, reader, location in lanes(
            receiver, [m for m in strong if sites[m.site].observes and m.seq < receiver.seq]
        )
        if not stage.unused_lanes(read, sites[read.site]) >> reader.lane & 1
    }
    writes = [
        (write, writer, location)
        for write, writer, location in lanes(sender, [m for m in strong if sites[m.site].writes and m.seq in times])
        if location in reads and reads[location][0].seq > write.seq
    ]
    for write, writer, location in sorted(writes, key=lambda found: found[1] != sender)[:_MAX_FLAGS]:
        read, reader = reads[location]
        earlier, later = scene.history(writer, sender.seq, write.seq), scene.history(reader, read.seq, receiver.seq)
        if writer != sender:
            earlier = _from_first_barrier(earlier)
        if reader != receiver:
            later = _from_first_barrier(later[::-1])
        if (writer == sender or earlier) and (reader == receiver or later):
            releases = [m for m in (*filter(_is_fence, earlier), write) if sites[m.site].semantics.releases]
            acquires = [m for m in (read, *filter(_is_fence, later)) if sites[m.site].semantics.acquires]
            yield Flag(write, read, _widest(scene, releases), _widest(scene, acquires))


def _from_first_barrier(moments: list[Moment]) -> list[Moment]:
    return moments[next((i for i, moment in enumerate(moments) if moment.kind in BLOCK_BARRIERS), len(moments)) :]


def _is_fence(moment: Moment) -> bool:
    return moment.kind == SyncKind.FENCE and moment.target not in (Covers.TENSOR, Covers.MBARRIER_INIT)


def _widest(scene: Scene, moments: list[Moment]) -> Moment | None:
    return max(moments, key=lambda moment: min(scene.sites[moment.site].scope, Scope.GPU), default=None)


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


def flight_of(scene: Scene) -> Flight | None:
    first, second, engine = scene.first, scene.second, scene.sites[scene.first.site].engine
    if engine not in GROUPED:
        return None
    issuer = scene.history(first, after=first.seq)
    grouped = [moment for moment in issuer if scene.sites[moment.site].engine == engine]
    handovers = [moment for moment in issuer if moment.is_(second)][:1]
    if handovers and not engine.warp_wide and first.lane != second.lane:
        handovers = []
    links = scene.links(issuer, scene.history(second, first.seq, second.seq))
    return Flight(
        [moment for moment in grouped if moment.kind == SyncKind.GROUP_COMMIT],
        [moment for moment in grouped if moment.kind == SyncKind.GROUP_WAIT],
        handovers or [arrival for arrival, _ in links],
        second.seq,
    )
