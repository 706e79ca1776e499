"""Runs the .sql files that lie beside the analyzer's modules."""

import re
from functools import cache
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection as Database

__all__ = ["Database", "run", "table"]


@cache
def _text(name: str) -> tuple[str, frozenset[str]]:
    text = (Path(__file__).parent / f"{name}.sql").read_text()
    return text, frozenset(re.findall(r"\$(\w+)", text))


def _bind(name: str, parameters: dict[str, object]) -> tuple[str, dict[str, object]]:
    text, wanted = _text(name)
    return text, {key: parameters[key] for key in wanted}


def run(db: Database, name: str, /, **parameters: object) -> Database:
    """Binds those of `parameters` that the query names."""
    return db.execute(*_bind(name, parameters))


def table(db: Database, name: str, /, **parameters: object) -> pa.Table:
    text, values = _bind(name, parameters)
    return db.sql(text, params=values).to_arrow_table()
