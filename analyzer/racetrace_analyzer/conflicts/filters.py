"""Narrows a unit down, in DuckDB, to the rows that could race."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from racetrace_analyzer.conflicts.units import Unit
from racetrace_analyzer.queries import Relation, StoredRelation, query


@dataclass(frozen=True)
class Filtered:
    unit: Unit
    suspects: StoredRelation
    """The rows of the domains that could hold a race."""
    candidates: StoredRelation
    """Those of them that touch a line in which two threads meet on a written byte."""


@contextmanager
def filter_rows(site_facts: Relation, domains: Relation, unit: Unit) -> Iterator[Filtered]:
    with _suspects(site_facts, domains, unit).store() as suspects, _candidates(suspects, unit).store() as candidates:
        yield Filtered(unit, suspects, candidates)


def _suspects(site_facts: Relation, domains: Relation, unit: Unit) -> Relation:
    bounds = asdict(unit) | {"space": int(unit.space)}
    return query(domains.db, "conflicts/suspects", site_facts=site_facts, domains=domains, **bounds)


def _candidates(suspects: Relation, unit: Unit) -> Relation:
    return query(suspects.db, "conflicts/candidates", suspects=suspects, space=int(unit.space))
