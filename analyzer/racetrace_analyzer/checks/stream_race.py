"""data-race: two launches, copies, memsets or frees that nothing orders use the same bytes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.checks.grading import Grade
from racetrace_analyzer.checks.missing_edge import HostWords
from racetrace_analyzer.findings import Finding, HostSide, Kind, Side
from racetrace_analyzer.places import buffer_of
from racetrace_analyzer.queries import run
from racetrace_analyzer.streams.search import StreamRace, StreamSearch
from racetrace_analyzer.streams.sweep import Footprint, only_volatile
from racetrace_trace.cache import digest
from racetrace_trace.vocabulary import CallKind, Op

_REMARKS = {
    Grade.NO_ACQUIRE: " The second sees a flag that the first released, but no acquiring fence follows that read.",
    Grade.ONLY_VOLATILE: " volatile makes each access indivisible, but does not say which comes first.",
    Grade.EQUAL_BY_ACCIDENT: " The values were equal in this run.",
    Grade.SAME_VALUE: " Both store the same value from one line, so the order does not matter.",
}


def stream_races(catalog: Catalog) -> Iterator[Finding]:
    search = StreamSearch(catalog)
    if races := search.races():
        yield from _Findings(search).of(races)


class _Findings:
    def __init__(self, search: StreamSearch) -> None:
        self._catalog, self._calls, self._words = search.catalog, search.calls, HostWords(search)

    def of(self, races: list[StreamRace]) -> Iterator[Finding]:
        groups: dict[str, list[tuple[Grade, StreamRace]]] = defaultdict(list)
        polled = {address for (address,) in run(self._catalog.db, "conflicts/polled").fetchall()}
        # A free that races with its own allocation says nothing new if it also races with a use.
        used = {r.clash.second.call for r in races if self._calls[r.clash.first.call].kind != CallKind.ALLOCATE}
        for race in races:
            first, second = (self._calls[side.call] for side in (race.clash.first, race.clash.second))
            if (first.kind, second.kind) == (CallKind.ALLOCATE, CallKind.FREE) and second.call in used:
                continue
            if grade := self._grade(race, race.clash.address in polled):
                marks = sorted(map(self._mark, (race.clash.first, race.clash.second)))
                groups[digest(Kind.DATA_RACE, "streams", *marks)[:12]].append((grade, race))
        for identity, group in groups.items():
            grade, race = min(group, key=lambda pair: (pair[0].rank, pair[1].clash.second.call))
            yield self._finding(identity, grade, race, sum(self._pairs(other) for _, other in group))

    def _grade(self, race: StreamRace, polled: bool) -> Grade | None:
        first, second = race.clash.first, race.clash.second
        one, other = (None if f.site is None else self._catalog.sites[f.site] for f in (first, second))
        if one and other and only_volatile(one, other):
            return None if polled else Grade.ONLY_VOLATILE
        stores = one.op == Op.WRITE if one else first.writes and self._calls[first.call].kind != CallKind.ALLOCATE
        if second.equal and stores and other and other.op == Op.WRITE:
            constant = one and one.place == other.place and other.inputs == ()
            return Grade.SAME_VALUE if constant else Grade.EQUAL_BY_ACCIDENT
        return Grade.NO_ACQUIRE if race.lacks_only_acquire else Grade.UNORDERED

    def _pairs(self, race: StreamRace) -> int:
        """A copy is one access."""
        sizes = [self._catalog.sites[f.site].bytes for f in (race.clash.first, race.clash.second) if f.site is not None]
        return -(-race.clash.bytes // max(sizes)) if any(sizes) else len(race.clash.calls)

    def _mark(self, footprint: Footprint) -> str:
        call = self._calls[footprint.call]
        if footprint.site is None or call.launch is None:
            return f"{call.name}:{self._catalog.line_mark(*self._words.source_of(call)[:2])}"
        place = self._catalog.sites[footprint.site].place
        return f"{self._catalog.launches[call.launch].family}:{self._catalog.line_mark(*place)}"

    def _event(self, footprint: Footprint, address: int) -> Event | None:
        if footprint.site is None:
            return None
        where = {"launch": self._calls[footprint.call].launch, "class": footprint.site, "address": address}
        return Event(*run(self._catalog.db, "streams/example", **where, allocation=footprint.allocation).fetchall()[0])

    def _side(self, footprint: Footprint, event: Event | None) -> Side:
        call = self._calls[footprint.call]
        file, line, stack = self._words.source_of(call)
        host = HostSide(call.name, call.call, call.queue[1], file, line)
        if event:
            return replace(self._catalog.side(event), call=host)
        op = call.kind if call.kind in (CallKind.ALLOCATE, CallKind.FREE) else Op.WRITE if footprint.writes else Op.READ
        source = self._catalog.quote(file, line)
        return Side(file, line, str(op), None, None, stack, source, call.name, None, None, None, host)

    def _finding(self, identity: str, grade: Grade, race: StreamRace, count: int) -> Finding:
        footprints, address = (race.clash.first, race.clash.second), race.clash.address
        calls, events = [self._calls[f.call] for f in footprints], [self._event(f, address) for f in footprints]
        event = events[1] or events[0]
        buffer, space = buffer_of(self._catalog, footprints[0].allocation, event)
        launches = [None if call.launch is None else self._catalog.launches[call.launch] for call in calls]
        one, other = (f"kernel {k.family}" if k else call.name for k, call in zip(launches, calls, strict=True))
        between = f"two launches of {one}" if one == other and event else f"{one} and {other}"
        shape = "write-write" if all(f.writes for f in footprints) else "read-write"
        if calls[1].kind == CallKind.FREE or calls[0].kind == CallKind.ALLOCATE:
            shape = "use-after-free" if calls[1].kind == CallKind.FREE else "use-before-allocation"
        why, advice = self._words.explain(*calls)
        return Finding(
            id=identity,
            kind=Kind.DATA_RACE,
            severity=grade.severity,
            kernel=self._catalog.launches[event.launch].kernel if event else "",
            space=space.name.lower(),
            count=count,
            count_exact=False,
            message=f"{shape} race on {buffer.name} in {space.name.lower()} memory between {between}",
            sites=tuple(map(self._side, footprints, events)),
            place=buffer.place(address),
            why=why + _REMARKS.get(grade, ""),
            help=advice,
        )
