"""What went on around a finding's example."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.explanations.actions import action, frame_beside
from racetrace_analyzer.explanations.moments import (
    ARRIVALS,
    BLOCK_BARRIERS,
    CLUSTER_BARRIERS,
    MBARRIERS,
    WAITS,
    Moment,
    all_moments,
)
from racetrace_analyzer.findings import Frame, Step
from racetrace_analyzer.queries import query
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import RANK_SHIFT, Scope, Space, SyncKind, lanes_of

_REACH = 4000
"""How many events before and after an example are looked at."""
_DISCARDED = re.compile(r"(if\s*\(.*\)\s*|else\s+)?[\w:.]*(atomic|fetch_)\w*\(")
Location = tuple[int, int, int]
"""A space, the cluster that owns it, and an address."""


class Stage:
    """Reads events from a trace, and keeps what several findings are likely to need."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._offsets: dict[int, list[int]] = {}
        self._whole: dict[tuple[int, int, int], list[Moment]] = {}
        self._unused: dict[tuple[int, int], dict[tuple[int, int], int]] = {}
        self._variables: dict[int, list[tuple[int, int, str | None]]] = {}

    def scene(self, events: list[Event]) -> "Scene":
        moments = {moment for event in events for moment in self._window(event)}
        return Scene(self, self.catalog.sites, sorted(moments), events)

    def _window(self, event: Event) -> list[Moment]:
        key = (event.launch, event.block, event.warp)
        if key in self._whole:
            return self._whole[key]
        where = {"launch": event.launch, "block": event.block, "warp": event.warp, "seq": event.seq}
        db = self.catalog.db
        moments = list(
            map(Moment._make, query(db, "explanations/window", moments=all_moments(db), **where, reach=_REACH).rows())
        )
        if len(moments) < _REACH:
            self._whole[key] = moments
        return moments

    def load_patterns(self, moments: Iterable[Moment]) -> None:
        if missing := {moment.pattern for moment in moments} - self._offsets.keys():
            text = "SELECT pattern, offsets FROM stored.patterns WHERE pattern IN (SELECT unnest(?::BIGINT[]))"
            self._offsets.update(self.catalog.db.execute(text, [list(missing)]).fetchall())

    def locations(self, moment: Moment) -> Iterator[tuple[int, Location]]:
        """Each lane's, for an access whose pattern has been loaded."""
        owner = -1 if moment.space == Space.GLOBAL else self.catalog.launches[moment.launch].cluster_of(moment.block)
        for lane, offset in zip(lanes_of(moment.mask), self._offsets[moment.pattern], strict=False):
            yield lane, (moment.space, owner, moment.base + offset)

    def mbarrier_name(self, launch: int, address: int) -> str:
        if launch not in self._variables:
            text = "SELECT address, bytes, name FROM stored.allocations WHERE launch = ? AND kind = 'variable'"
            self._variables[launch] = self.catalog.db.execute(text, [launch]).fetchall()
        address %= 1 << RANK_SHIFT
        for start, size, name in self._variables[launch]:
            if name and start <= address < start + size:
                return f"`{name}`" + f"+{address - start}" * (address > start)
        return f"the mbarrier at {address:#x}"

    def unused_lanes(self, moment: Moment, site: Site) -> int:
        """The lanes that never use the value that this load gives them."""
        if site.updates and site.unread is not None:
            return moment.mask if site.unread else 0
        if site.updates:  # In an older trace, only the source tells.
            return moment.mask if not site.polls and _DISCARDED.match(self.catalog.quote(*site.place) or "") else 0
        key = (moment.launch, moment.block)
        if key not in self._unused:
            text = "SELECT warp, instruction, mask FROM stored.unused_loads WHERE launch = ? AND block = ?"
            self._unused[key] = {(w, i): mask for w, i, mask in self.catalog.db.execute(text, key).fetchall()}
        return self._unused[key].get((moment.warp, site.instruction), 0)


@dataclass(frozen=True)
class Scene:
    stage: Stage
    sites: Mapping[int, Site]
    moments: list[Moment]
    """In order of time."""
    events: list[Event]

    @property
    def first(self) -> Event:
        return self.events[0]

    @property
    def second(self) -> Event:
        return self.events[-1]

    @cached_property
    def scope(self) -> Scope:
        """The narrowest that covers both sides."""
        launch, one, other = self.stage.catalog.launches[self.first.launch], self.first.block, self.second.block
        return (
            Scope.CTA
            if one == other
            else Scope.CLUSTER
            if launch.cluster_of(one) == launch.cluster_of(other)
            else Scope.GPU
        )

    def history(self, thread: Event, after: int = -1, before: int = 1 << 62) -> list[Moment]:
        return [moment for moment in self.moments if after < moment.seq < before and moment.by(thread)]

    def channel(self, moment: Moment) -> Hashable | None:
        """It is equal for the parts of one round of one barrier."""
        if moment.kind in BLOCK_BARRIERS:
            return "block", moment.block, moment.target, moment.phase
        if moment.kind == SyncKind.WARP_SYNC:
            return "warp", moment.block, moment.warp, self._warp_rounds[moment]
        if moment.kind in CLUSTER_BARRIERS or moment.kind in MBARRIERS:
            cluster = self.stage.catalog.launches[moment.launch].cluster_of(moment.block)
            return "cluster", cluster, moment.target * (moment.kind in MBARRIERS), moment.phase
        return None

    def links(self, sender: list[Moment], receiver: list[Moment]) -> list[tuple[Moment, Moment]]:
        """The sender's arrivals that the receiver waited for, each with that wait."""
        waits = {self.channel(moment): moment for moment in reversed(receiver) if moment.kind in WAITS}
        return [(m, waits[key]) for m in sender if m.kind in ARRIVALS and (key := self.channel(m)) in waits]

    def step(self, moment: Moment) -> Step:
        site = self.sites[moment.site]
        frame = self.frame(site)
        barrier = self.stage.mbarrier_name(moment.launch, moment.target) if moment.kind in MBARRIERS else ""
        return Step(action(moment, site, barrier), frame.file, frame.line, 1, moment.seq)

    def frame(self, site: Site) -> Frame:
        return frame_beside(self.stage.catalog, site, (self.sites[event.site] for event in self.events))

    def moment_of(self, event: Event) -> Moment | None:
        """An access, if the instruction made one. A fault has none."""
        return min((moment for moment in self.moments if moment.is_(event)), key=lambda m: m.kind, default=None)

    @cached_property
    def _warp_rounds(self) -> dict[Moment, int]:
        """Lanes may meet at a __syncwarp from different instructions, and then have a row each."""
        rounds, pending = {}, dict[tuple[int, int, int], tuple[int, int]]()
        for moment in (moment for moment in self.moments if moment.kind == SyncKind.WARP_SYNC):
            key = (moment.block, moment.warp, moment.target)
            rounds[moment], lanes = pending.pop(key, (moment.seq, 0))
            if lanes | moment.mask != moment.target:
                pending[key] = (rounds[moment], lanes | moment.mask)
        return rounds
