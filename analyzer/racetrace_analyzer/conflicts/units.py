"""Cuts a trace into units that can be searched independently, each with a bounded number of rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from enum import Enum, auto
from itertools import groupby, pairwise
from typing import NamedTuple

from racetrace_analyzer.conflicts.races import Race
from racetrace_analyzer.queries import Database, run
from racetrace_trace.vocabulary import Space

UNIT_ROWS = 1 << 20
_ROW_BYTES = 2048
"""What a row of a unit may take, in DuckDB and in the sweep together."""
_FEWEST_ROWS = 1 << 15
ROWS_PER_EVENT = 1
"""Units grow with the events that all those of a launch must replay, or the time would be quadratic."""
_LAST = (1 << 31) - 1
_END = 1 << 62
_LINE = 64


@dataclass(frozen=True)
class Unit:
    """Ranges include both ends, except that addresses end before `high`."""

    space: Space
    first_launch: int
    last_launch: int
    first_block: int = 0
    last_block: int = _LAST
    first_epoch: int = 0
    last_epoch: int = _LAST
    first_allocation: int = -1  # Tensor memory belongs to none.
    last_allocation: int = _LAST
    low: int = 0
    high: int = _END

    @property
    def whole_allocations(self) -> bool:
        return (self.low, self.high) == (0, _END)


class _Part(NamedTuple):
    space: int
    launch: int
    part: int
    rows: int
    low: int
    high: int
    last_epoch: int


class _Sample(Enum):
    CLEAN = auto()
    TOLERATED = auto()
    """It has races, but none that another cluster's data could make worse than pedantic."""
    CONTESTED = auto()


@dataclass(frozen=True)
class Plan:
    units: list[Unit]
    lane_accesses: int


def rows_within(memory: int) -> int:
    """The size of a unit under a budget in bytes."""
    return min(UNIT_ROWS, max(_FEWEST_ROWS, memory // _ROW_BYTES))


def plan(db: Database, limit: int, races: Callable[[Unit], Iterable[Race]]) -> Plan:
    """Needs the table `domains`. `races` searches one unit.

    Most blocks and loop turns use shared memory in the same way, so one domain of each kind is tried first. Without
    engines a kind is only its accesses, so the sample must pass the filters. With them it includes their order too.
    """
    _clear_alike(db, limit, lambda unit: _Sample.CONTESTED if filter_rows(db, unit) else _Sample.CLEAN, engines=False)
    if db.sql("FROM twins LIMIT 1").fetchall():
        run(db, "conflicts/twin_domains")
        _clear_alike(db, limit, lambda unit: _judge(list(races(unit))), engines=True)
    return Plan(_units(db, limit), db.sql("SELECT coalesce(sum(lanes), 0) FROM domains").fetchall()[0][0])


def filter_rows(db: Database, unit: Unit) -> bool:
    """Fills the table `candidates`, and returns whether it has a row."""
    parameters = {**asdict(unit), "space": int(unit.space)}
    run(db, "conflicts/suspects", **parameters)
    if not unit.whole_allocations:
        run(db, "conflicts/trim", **parameters)
    return run(db, "conflicts/candidates", **parameters).fetchall() != [(0,)]


def _judge(races: list[Race]) -> _Sample:
    if not races:
        return _Sample.CLEAN
    return _Sample.TOLERATED if all(race.tolerated for race in races) else _Sample.CONTESTED


def _clear_alike(db: Database, limit: int, judge: Callable[[Unit], _Sample], engines: bool) -> None:
    ((rows, domains, kinds),) = run(db, "conflicts/kinds", engines=engines).fetchall()
    if domains >= 2 * kinds and rows > (0 if engines else limit // 64):
        db.execute("ALTER TABLE domains RENAME TO alike")
        run(db, "conflicts/samples", engines=engines)
        db.execute(
            "CREATE OR REPLACE TEMP TABLE cleared AS SELECT signature, launch, owner, false AS tolerated FROM domains"
        )
        for unit in _units(db, limit):
            if (verdict := judge(unit)) == _Sample.CONTESTED:
                run(db, "conflicts/contested_samples")
            elif verdict == _Sample.TOLERATED:
                run(db, "conflicts/tolerated_samples")
        run(db, "conflicts/clear_alike")


def _units(db: Database, limit: int) -> list[Unit]:
    parts = [_Part(*row) for row in run(db, "conflicts/plan").fetchall()]
    units = []
    for space, group in groupby(parts, key=lambda part: part.space):
        launches = [list(members) for _, members in groupby(group, key=lambda part: part.launch)]
        for batch in _batches(launches, limit):
            if len(batch) > 1:
                units.append(Unit(Space(space), batch[0][0].launch, batch[-1][0].launch))
            else:
                units += _split_launch(batch[0], _launch_limit(db, batch[0], limit))
    return units


def _launch_limit(db: Database, parts: list[_Part], limit: int) -> int:
    if sum(part.rows for part in parts) <= limit:
        return limit
    ((events,),) = run(db, "conflicts/common_events", launch=parts[0].launch).fetchall()
    return limit + ROWS_PER_EVENT * int(events)


def _batches(groups: list[list[_Part]], limit: int) -> Iterator[list[list[_Part]]]:
    """Runs of neighbouring groups that fit the limit together."""
    batch: list[list[_Part]] = []
    rows = 0
    for group in groups:
        size = sum(part.rows for part in group)
        if batch and rows + size > limit:
            yield batch
            batch = []
        rows = rows + size if batch else size
        batch.append(group)
    if batch:
        yield batch


def _split_launch(parts: list[_Part], limit: int) -> Iterator[Unit]:
    for batch in _batches([[part] for part in parts], limit):
        first, last = batch[0][0], batch[-1][0]
        unit, pieces = Unit(Space(first.space), first.launch, first.launch), -(-first.rows // limit)
        if unit.space != Space.GLOBAL:
            unit = replace(unit, first_block=first.part, last_block=last.part)
            cuts = [0, *range(0, first.last_epoch + 1, first.last_epoch // pieces + 1)[1:], _LAST + 1]
            yield from (replace(unit, first_epoch=a, last_epoch=b - 1) for a, b in pairwise(cuts))
        else:
            unit = replace(unit, first_allocation=first.part, last_allocation=last.part)
            step = ((first.high - first.low) // _LINE // pieces + 1) * _LINE
            cuts = [0, *range(first.low - first.low % _LINE, first.high, step)[1:pieces], _END]
            yield from (replace(unit, low=a, high=b) for a, b in pairwise(cuts))
