"""What went on around a finding's example."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from racetrace_analyzer.catalog import Event
from racetrace_analyzer.explanations.actions import action, frame_beside
from racetrace_analyzer.explanations.event_reader import EventReader
from racetrace_analyzer.explanations.moments import (
    ARRIVALS,
    BLOCK_BARRIERS,
    CLUSTER_BARRIERS,
    MBARRIERS,
    NEVER,
    WAITS,
    Moment,
)
from racetrace_analyzer.findings import Frame, Step
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Scope, SyncKind


@dataclass(frozen=True)
class EventWindow:
    reader: EventReader
    sites: Mapping[int, Site]
    moments: list[Moment]
    """In order of time."""
    events: list[Event]

    @classmethod
    def around(cls, reader: EventReader, events: list[Event]) -> Self:
        moments = {moment for event in events for moment in reader.around(event)}
        return cls(reader, reader.catalog.sites, sorted(moments), events)

    @property
    def first(self) -> Event:
        return self.events[0]

    @property
    def second(self) -> Event:
        return self.events[-1]

    @cached_property
    def scope(self) -> Scope:
        """The narrowest that covers both sides."""
        if self.first.block == self.second.block:
            return Scope.CTA
        cluster_of = self.reader.catalog.launches[self.first.launch].cluster_of
        return Scope.CLUSTER if cluster_of(self.first.block) == cluster_of(self.second.block) else Scope.GPU

    def site(self, of: Moment | Event) -> Site:
        return self.sites[of.site]

    def is_too_narrow(self, moment: Moment) -> bool:
        return self.site(moment).scope < self.scope

    def history(self, thread: Event, after: int = -1, before: int = NEVER) -> list[Moment]:
        return [moment for moment in self.moments if after < moment.seq < before and moment.by(thread)]

    def channel(self, moment: Moment) -> Hashable | None:
        """It is equal for the parts of one round of one barrier."""
        if moment.kind in BLOCK_BARRIERS:
            return "block", moment.block, moment.target, moment.phase
        if moment.kind == SyncKind.WARP_SYNC:
            return "warp", moment.block, moment.warp, self._warp_rounds[moment]
        if moment.kind in CLUSTER_BARRIERS or moment.kind in MBARRIERS:
            cluster = self.reader.catalog.launches[moment.launch].cluster_of(moment.block)
            mbarrier = moment.target if moment.kind in MBARRIERS else 0
            return "cluster", cluster, mbarrier, moment.phase
        return None

    def links(self, sender: list[Moment], receiver: list[Moment]) -> list[tuple[Moment, Moment]]:
        """The sender's arrivals that the receiver waited for, each with that wait."""
        waits = {self.channel(moment): moment for moment in reversed(receiver) if moment.kind in WAITS}
        return [(m, waits[key]) for m in sender if m.kind in ARRIVALS and (key := self.channel(m)) in waits]

    def step(self, moment: Moment) -> Step:
        site = self.sites[moment.site]
        frame = self.frame(site)
        barrier = self.reader.mbarrier_name(moment.launch, moment.target) if moment.kind in MBARRIERS else ""
        return Step(action(moment, site, barrier), frame.file, frame.line, 1, moment.seq)

    def frame(self, site: Site) -> Frame:
        return frame_beside(self.reader.catalog, site, (self.sites[event.site] for event in self.events))

    def moment_of(self, event: Event) -> Moment | None:
        """An access, if the instruction made one. A fault has none."""
        return min((moment for moment in self.moments if moment.is_(event)), key=lambda m: m.kind, default=None)

    @cached_property
    def _warp_rounds(self) -> dict[Moment, int]:
        """Lanes may meet at a __syncwarp from different instructions, and then have a row each."""
        rounds: dict[Moment, int] = {}
        pending: dict[tuple[int, int, int], tuple[int, int]] = {}
        for moment in (moment for moment in self.moments if moment.kind == SyncKind.WARP_SYNC):
            key = (moment.block, moment.warp, moment.target)
            rounds[moment], lanes = pending.pop(key, (moment.seq, 0))
            if lanes | moment.mask != moment.target:
                pending[key] = (rounds[moment], lanes | moment.mask)
        return rounds
