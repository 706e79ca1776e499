"""The barriers of a finding's block, and each one's phases."""

from collections import defaultdict
from dataclasses import dataclass

from racetrace_analyzer.catalog import Event
from racetrace_analyzer.explanations.moments import (
    ARRIVALS,
    BLOCK_BARRIERS,
    CLUSTER_BARRIERS,
    MBARRIERS,
    WAITS,
    events_of,
)
from racetrace_analyzer.explanations.scene import Stage
from racetrace_analyzer.explanations.story import last_shared
from racetrace_analyzer.findings import Finding, Kind
from racetrace_analyzer.words import capital, line_name, ranges
from racetrace_trace.vocabulary import RANK_SHIFT, FaultKind, SyncKind
from racetrace_tui.words import letter

_FAMILIES = (BLOCK_BARRIERS, CLUSTER_BARRIERS, MBARRIERS)
_CLUSTER_BARRIER = 16
"""How a fault names the cluster's barrier."""
_ON_BARRIER = """launch = $launch AND list_contains($blocks, block) AND list_contains($kinds, kind) AND object = $target
AND kind NOT IN (sync_code('mbarrier_init'), sync_code('mbarrier_inval'))"""


@dataclass(frozen=True)
class Barrier:
    name: str
    kinds: tuple[SyncKind, ...]
    target: int
    blocks: tuple[int, ...]
    events: tuple[Event, ...]
    stuck: tuple[str, ...]


def barriers_of(finding: Finding, stage: Stage) -> list[Barrier]:
    """The one that the finding is about comes first, or else one that links its sides."""
    if not (events := events_of(stage.catalog, finding)):
        return []
    db, scene, launch, block = stage.catalog.db, stage.scene(events), events[0].launch, events[-1].block
    cluster = tuple(stage.catalog.launches[launch].cluster_blocks(block))
    own = [moment for event in events if (moment := scene.moment_of(event))]
    handovers = scene.links(
        scene.history(scene.first, scene.first.seq), scene.history(scene.second, 0, scene.second.seq)
    )
    own += [arrival for arrival, _ in handovers[:1] if finding.kind == Kind.DATA_RACE]
    keys = [(moment.kind, moment.target) for moment in (*reversed(own), *(last_shared(scene) or ()))]
    stuck: dict[tuple[int, int], list[str]] = defaultdict(list)
    query = (
        "SELECT address, site, expected, actual, message FROM stored.faults WHERE launch = ? AND kind = ? ORDER BY seq"
    )
    for address, site, expected, actual, message in db.execute(query, [launch, int(FaultKind.STUCK)]).fetchall():
        named = SyncKind.CLUSTER_WAIT if address == _CLUSTER_BARRIER else SyncKind.BLOCK_SYNC
        key = (_family(SyncKind.MBARRIER_WAIT if message else named), address * (address != _CLUSTER_BARRIER))
        missing = message or f"where {actual} of {expected} threads have arrived"
        stuck[key].append(f"{capital(stage.catalog.line_words(site))} waits {missing}")
    query = "SELECT DISTINCT kind, object FROM stored.syncs WHERE launch = ? AND block = ? AND kind IN ? ORDER BY 2, 1"
    keys += db.execute(query, [launch, block, [int(kind) for family in _FAMILIES for kind in family]]).fetchall()
    found = []
    for family, target in dict.fromkeys([*stuck, *((_family(kind), target) for kind, target in keys)]):
        if family >= 0:
            rank = f" of rank {target >> RANK_SHIFT}" * (len(cluster) > 1)
            names = (f"barrier {target}", "the cluster barrier", stage.mbarrier_name(launch, target) + rank)
            blocks = cluster if family else (block,)
            found.append(
                Barrier(names[family], _FAMILIES[family], target, blocks, tuple(events), tuple(stuck[family, target]))
            )
    return found


def _family(kind: int) -> int:
    return next((index for index, family in enumerate(_FAMILIES) if kind in family), -1)


def phases(barrier: Barrier, skip: int, count: int, stage: Stage) -> list[tuple[str, int, list[str], str, list[str]]]:
    """For each phase: the sides that are in it, its number, its arrivals, its bytes and its waiters."""
    db, scene = stage.catalog.db, stage.scene(list(barrier.events))
    where = {"launch": barrier.events[0].launch, "blocks": list(barrier.blocks), "target": barrier.target}
    where["kinds"] = list(map(int, barrier.kinds))
    rows = db.execute(
        f"""WITH parts AS (FROM stored.syncs WHERE {_ON_BARRIER})
        SELECT phase, kind, site, sum(lane_count(mask)), sum(count), list(DISTINCT warp),
               list(seq) FILTER (seq IN $sides)
        FROM parts WHERE phase IN (SELECT DISTINCT phase FROM parts ORDER BY phase LIMIT $count OFFSET $skip)
        GROUP BY phase, kind, site ORDER BY phase, min(seq)""",
        where | {"sides": [event.seq for event in barrier.events], "count": count, "skip": skip},
    ).fetchall()
    home = scene.sites[scene.first.site].stack[-1].file
    sides: dict[int, str] = defaultdict(str)
    transferred: dict[int, int] = defaultdict(int)
    teams: dict[tuple[int, bool], dict[str, tuple[int, list[int]]]] = defaultdict(dict)
    for phase, kind, site, threads, number, warps, seqs in rows:
        sides[phase] += "".join(letter(i) for i, event in enumerate(barrier.events) if event.seq in (seqs or ()))
        transferred[phase] += number * (kind == SyncKind.MBARRIER_COMPLETE)
        frame = scene.frame(scene.sites[site])
        for waits in [waits for waits in (False, True) if kind in (WAITS if waits else ARRIVALS)]:
            line = line_name(frame.file, frame.line, home)
            before, others = teams[phase, waits].get(line, (0, []))
            teams[phase, waits][line] = (before + threads, others + warps)

    def team(phase: int, waits: bool) -> list[str]:
        return [f"{n} at {line} (warp {ranges(warps)})" for line, (n, warps) in teams[phase, waits].items()] or ["none"]

    return [(sides[p], p, team(p, False), str(transferred[p] or ""), team(p, True)) for p in sides]
