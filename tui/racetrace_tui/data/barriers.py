"""The barriers of a finding's block, and each one's phases."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum

from racetrace_analyzer.catalog import Catalog, Event
from racetrace_analyzer.explanations.event_reader import EventReader
from racetrace_analyzer.explanations.event_window import EventWindow
from racetrace_analyzer.explanations.moments import (
    ARRIVALS,
    BLOCK_BARRIERS,
    CLUSTER_BARRIERS,
    MBARRIERS,
    WAITS,
    Moment,
    events_of,
)
from racetrace_analyzer.explanations.story import last_shared
from racetrace_analyzer.findings import Finding, Kind
from racetrace_analyzer.words import capital, line_name
from racetrace_trace.vocabulary import RANK_SHIFT, FaultKind, SyncKind

_CLUSTER_BARRIER = 16
"""How a fault names the cluster's barrier."""
_STUCK = "SELECT address, site, expected, actual, message FROM stored.faults WHERE launch = ? AND kind = ? ORDER BY seq"
_USED = "SELECT DISTINCT kind, object FROM stored.syncs WHERE launch = ? AND block = ? AND kind IN ? ORDER BY 2, 1"
_PHASES = """
WITH parts AS (
    FROM stored.syncs
    WHERE launch = $launch AND list_contains($blocks, block) AND list_contains($kinds, kind) AND object = $target
      AND kind NOT IN (sync_code('mbarrier_init'), sync_code('mbarrier_inval')))
SELECT phase, kind, site, sum(lane_count(mask)), sum(count), list(DISTINCT warp), list(seq) FILTER (seq IN $sides)
FROM parts WHERE phase IN (SELECT DISTINCT phase FROM parts ORDER BY phase LIMIT $count OFFSET $skip)
GROUP BY phase, kind, site ORDER BY phase, min(seq)"""


class Family(Enum):
    """Each holds its kinds of synchronisation."""

    BLOCK = BLOCK_BARRIERS
    CLUSTER = CLUSTER_BARRIERS
    MBARRIER = MBARRIERS


_FAMILY_OF: dict[int, Family] = {kind: family for family in Family for kind in family.value}


@dataclass(frozen=True)
class Barrier:
    name: str
    family: Family
    target: int
    blocks: tuple[int, ...]
    events: tuple[Event, ...]
    stuck: tuple[str, ...]


@dataclass
class Team:
    """The threads that arrive, or wait, at one line."""

    threads: int = 0
    warps: list[int] = field(default_factory=list)


@dataclass
class Phase:
    number: int
    sides: list[int] = field(default_factory=list)
    bytes: int = 0
    arrivals: dict[str, Team] = field(default_factory=dict)
    waiters: dict[str, Team] = field(default_factory=dict)


def barriers_of(finding: Finding, reader: EventReader) -> list[Barrier]:
    """The one that the finding is about comes first, or else one that links its sides."""
    if not (events := events_of(reader.catalog, finding)):
        return []
    launch, block = events[0].launch, events[-1].block
    cluster = tuple(reader.catalog.launches[launch].cluster_blocks(block))
    stuck = _stuck_at(reader.catalog, launch)
    used = [(moment.kind, moment.target) for moment in _telling_moments(finding, EventWindow.around(reader, events))]
    used += reader.catalog.db.execute(_USED, [launch, block, list(map(int, _FAMILY_OF))]).fetchall()
    keys = [*stuck, *((_FAMILY_OF[kind], target) for kind, target in used if kind in _FAMILY_OF)]
    found = []
    for family, target in dict.fromkeys(keys):
        match family:
            case Family.BLOCK:
                name = f"barrier {target}"
            case Family.CLUSTER:
                name = "the cluster barrier"
            case Family.MBARRIER:
                rank = f" of rank {target >> RANK_SHIFT}" if len(cluster) > 1 else ""
                name = reader.mbarrier_name(launch, target) + rank
        blocks = (block,) if family == Family.BLOCK else cluster
        found.append(Barrier(name, family, target, blocks, tuple(events), tuple(stuck[family, target])))
    return found


def _telling_moments(finding: Finding, window: EventWindow) -> list[Moment]:
    """The most telling is first."""
    moments = [moment for event in window.events if (moment := window.moment_of(event))]
    if finding.kind == Kind.DATA_RACE:
        after_first = window.history(window.first, window.first.seq)
        before_second = window.history(window.second, 0, window.second.seq)
        moments += [arrival for arrival, _ in window.links(after_first, before_second)[:1]]
    return [*reversed(moments), *(last_shared(window) or ())]


def _stuck_at(catalog: Catalog, launch: int) -> dict[tuple[Family, int], list[str]]:
    stuck: dict[tuple[Family, int], list[str]] = defaultdict(list)
    faults = catalog.db.execute(_STUCK, [launch, int(FaultKind.STUCK)]).fetchall()
    for address, site, expected, actual, message in faults:
        if message:
            key = Family.MBARRIER, address
        elif address == _CLUSTER_BARRIER:
            key = Family.CLUSTER, 0
        else:
            key = Family.BLOCK, address
        missing = message or f"where {actual} of {expected} threads have arrived"
        stuck[key].append(f"{capital(catalog.line_words(site))} waits {missing}")
    return stuck


def phases(barrier: Barrier, skip: int, count: int, reader: EventReader) -> list[Phase]:
    parameters = {
        "launch": barrier.events[0].launch,
        "blocks": list(barrier.blocks),
        "target": barrier.target,
        "kinds": list(map(int, barrier.family.value)),
        "sides": [event.seq for event in barrier.events],
        "count": count,
        "skip": skip,
    }
    window = EventWindow.around(reader, list(barrier.events))
    home = window.sites[window.first.site].stack[-1].file
    found: dict[int, Phase] = {}
    for number, kind, site, threads, size, warps, seqs in reader.catalog.db.execute(_PHASES, parameters).fetchall():
        phase = found.setdefault(number, Phase(number))
        phase.sides += [side for side, event in enumerate(barrier.events) if event.seq in (seqs or ())]
        if kind == SyncKind.MBARRIER_COMPLETE:
            phase.bytes += size
        frame = window.frame(window.sites[site])
        for kinds, teams in ((ARRIVALS, phase.arrivals), (WAITS, phase.waiters)):
            if kind in kinds:
                team = teams.setdefault(line_name(frame.file, frame.line, home), Team())
                team.threads += threads
                team.warps += warps
    return list(found.values())
