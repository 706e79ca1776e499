"""data-race: groups racing pairs into one finding for each bug, and explains it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from racetrace_analyzer.catalog import Catalog
from racetrace_analyzer.checks.dialects import in_own_terms
from racetrace_analyzer.checks.engine_words import explain_engines
from racetrace_analyzer.checks.equal_stores import may_be_one_value
from racetrace_analyzer.checks.grade_words import explain_grades
from racetrace_analyzer.checks.grading import Grade, grade
from racetrace_analyzer.conflicts.races import Example
from racetrace_analyzer.conflicts.search import Nature, Race
from racetrace_analyzer.findings import UNCERTAIN, Finding, Kind, Severity
from racetrace_analyzer.places import nearest_buffer
from racetrace_analyzer.sites import Site
from racetrace_trace.vocabulary import Op, Scope

_MAX_ORIGIN_CHECKS = 8
"""How many unrolled copies of one line's equal stores are traced back to their inputs."""


@dataclass(frozen=True)
class _Graded:
    race: Race
    grade: Grade


def data_races(catalog: Catalog, races: Iterable[Race]) -> Iterator[Finding]:
    groups: dict[object, list[Race]] = defaultdict(list)
    for race in races:
        example = race.examples[0]
        bug = catalog.identities.bug(example.first.site, example.second.site)
        groups[catalog.launches[example.first.launch].family, race.space, bug].append(race)
    for group in groups.values():
        yield in_own_terms(catalog, _finding(catalog, _grade_group(catalog, group)))


def _grade_group(catalog: Catalog, group: list[Race]) -> list[_Graded]:
    graded: list[_Graded] = []
    equal: dict[Nature, list[Grade]] = defaultdict(list)
    for race in group:
        if not race.cure and may_be_one_value(catalog, race):
            if len(known := equal[race.nature]) < _MAX_ORIGIN_CHECKS:
                known.append(grade(catalog, race))
            graded.append(_Graded(race, known[-1]))
        else:
            graded.append(_Graded(race, grade(catalog, race)))
    return graded


def _finding(catalog: Catalog, group: list[_Graded]) -> Finding:
    worst = min(group, key=lambda g: (g.grade.rank, _example_order(_example(g.race))))
    counted = [
        g.race for g in group if g.grade.severity != Severity.PEDANTIC or worst.grade.severity == Severity.PEDANTIC
    ]
    example, space = _example(worst.race), worst.race.space
    events = [example.first, example.second]
    first, second = (catalog.sites[event.site] for event in events)
    buffer = nearest_buffer(catalog, example.second, space, example.address)
    relation, reason, barrier = explain_engines(worst.grade, first, second) or _relation(example, first, second)
    why, advice = explain_grades(g.grade for g in group) or (reason, "{barrier}")
    shape = "write-write" if first.writes and second.writes else "read-write"
    shape = UNCERTAIN * (worst.grade == Grade.UNCERTAIN) + shape
    memory = f"{space.name.lower()} memory"
    return Finding(
        id=catalog.finding_id(Kind.DATA_RACE, space.name, events),
        kind=Kind.DATA_RACE,
        severity=worst.grade.severity,
        kernel=catalog.launches[example.first.launch].kernel,
        space=space.name.lower(),
        count=sum(race.pairs for race in counted),
        count_exact=all(race.exact for race in counted),
        message=f"{shape} race on {f'{buffer.name} in {memory}' if buffer else memory} between {relation}",
        sites=tuple(map(catalog.side, events)),
        place=buffer.place(example.address) if buffer else None,
        why=why,
        help=advice.format(barrier=barrier),
    )


def _distance(example: Example) -> int:
    """0 within a warp, 1 within a block, 2 between blocks."""
    return 2 if example.first.block != example.second.block else int(example.first.warp != example.second.warp)


def _example_order(example: Example) -> tuple[int, ...]:
    return -_distance(example), example.second.seq, example.first.seq


def _example(race: Race) -> Example:
    """The widest pair is shown, because a fix that orders it also orders the closer ones."""
    return max(race.examples, key=_distance)


def _relation(example: Example, first: Site, second: Site) -> tuple[str, str, str]:
    """Who races, why nothing orders them, and what would."""
    if first.op == second.op == Op.WRITE and first.instruction == second.instruction:
        between = "Give each thread its own element, let one thread store, or use an atomic. If the stores belong to "
        between += "different turns of a loop, put {} between the turns."
    elif first.place == second.place:
        between = "If this line updates a value that threads share, use an atomic. "
        between += "Otherwise put {} between its read and its write."
    else:
        between = "Put {} between the two accesses. In a loop, one turn must also be separated from the next."
    if _distance(example) == 2:
        mixed = Scope.NONE in (first.scope, second.scope) and first.scope != second.scope
        return (
            "different blocks",
            "No barrier spans blocks, and no release and acquire leads from one access to the other."
            + (" An atomic is protected only against other atomics." if mixed else ""),
            "Use atomics on both sides, split the kernel in two, or hand the data over with a flag and a "
            "__threadfence() on each side.",
        )
    if _distance(example) == 1:
        return (
            "warps of one block",
            "No barrier that both threads pass lies between these accesses.",
            between.format("__syncthreads()"),
        )
    return (
        "lanes of one warp",
        "No barrier or __syncwarp() lies between these accesses, and the lanes of a warp need not run in lockstep.",
        between.format("__syncthreads() (or __syncwarp(), if it stays within a warp)"),
    )
