"""Queries get their inputs as arguments, and leave nothing behind."""

import duckdb
import pyarrow as pa
import pytest

from racetrace_analyzer.queries import from_arrow, sql


@pytest.fixture
def db():
    with duckdb.connect() as connection:
        yield connection


def names_in(db):
    return db.sql("SELECT table_name FROM information_schema.tables").fetchall()


def test_nested_queries_keep_their_own_values_as_values(db):
    inner = sql(db, "SELECT $word AS word", word="{inner} $word'")
    outer = sql(db, "SELECT a.word, b.word, $word FROM {inner} a, {inner} b", inner=inner, word="outer")
    assert outer.rows() == [("{inner} $word'", "{inner} $word'", "outer")]
    assert outer.store().rows() == outer.rows()


@pytest.mark.parametrize("inputs", [{}, {"limit": 1, "spare": 2}, {"limit": 1, "numbers": "range(3)"}])
def test_a_query_takes_exactly_the_inputs_that_it_names(db, inputs):
    with pytest.raises(TypeError, match="the query takes"):
        sql(db, "FROM {numbers} LIMIT $limit", **{"numbers": sql(db, "FROM range(3)")} | inputs)


def test_stored_relations_do_not_share_a_name_and_end_with_their_block(db):
    with sql(db, "FROM range(2)").store() as two, from_arrow(db, pa.table({"n": [5, 6, 7]})) as three:
        assert (two.size, three.size) == (2, 3)
        assert sql(db, "SELECT count(*) FROM {two}, {three}", two=two, three=three).value() == 6
    assert names_in(db) == []
