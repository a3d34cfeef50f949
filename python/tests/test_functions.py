"""Python functions that SQL calls."""

import itertools

import gemmdb
import numpy as np
import pyarrow.compute as pc
import pytest


def test_a_model_gets_batches_without_nulls_and_a_query_once(db):
    batches, reused = [], np.zeros((20_000, 2), "float32")

    def embed(texts):
        batches.append(len(texts))
        reused[: len(texts), 0] = pc.utf8_length(texts)
        return reused[: len(texts)]

    db.create_function("embed", embed, ["VARCHAR"], "FLOAT[2]", type="arrow")
    db.sql("CREATE TABLE t AS SELECT nullif(repeat('x', value % 50), '') AS s FROM range(20000)")
    db.sql("CREATE TABLE docs AS SELECT s, embed(s) AS v FROM t")
    assert sum(batches) == 19_600 and len(batches) < 10
    assert db.sql("SELECT count(*) FROM docs WHERE v[1] = length(s)").fetchone() == (19_600,)
    for text in ["abc", "abcde"]:
        batches.clear()
        sql = "SELECT s FROM docs ORDER BY v <-> embed(?) LIMIT 1"
        assert db.sql(sql, [text]).fetchone() == ("x" * len(text),)
        assert batches == [1]


def test_a_plain_function_is_typed_by_its_annotation_and_can_be_replaced(db):
    def words(text: str) -> list[str]:
        return text.split()

    db.create_function("words", words)
    assert db.cursor().sql("SELECT words('a b'), words(NULL)").fetchone() == (["a", "b"], None)
    db.create_function("words", repr, None, str, null_handling="special")
    assert db.sql("SELECT words('a b'), words(NULL)").fetchone() == ("'a b'", "None")
    db.remove_function("words")
    with pytest.raises(gemmdb.SqlError, match="no function words"):
        db.sql("SELECT words('a b'), words(NULL)")


def test_no_value_is_kept_for_a_later_statement(db):
    numbers = itertools.count()
    db.create_function("now_at", lambda: next(numbers), [], int)
    assert db.sql("SELECT now_at()").fetchone() < db.sql("SELECT now_at()").fetchone()
    db.create_function("draw", lambda: next(numbers), [], int, side_effects=True)
    assert db.sql("SELECT count(DISTINCT draw()) FROM range(5)").fetchone() == (5,)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda it: np.ones((len(it), 2)), r"gave DOUBLE\[2\], which would lose digits"),
        (lambda it: np.ones((len(it), 3), "float32"), "shapes"),
        (lambda it: np.ones((1, 2), "float32"), "gave 1 values for 3 rows"),
        (lambda it: 1 / 0, "in f: ZeroDivisionError"),
    ],
)
def test_a_function_that_fails_writes_nothing(db, function, message):
    db.create_function("f", function, None, "FLOAT[2]", type="arrow")
    db.sql("CREATE TABLE t (v FLOAT[2])")
    with pytest.raises(gemmdb.SqlError, match=message) as caught:
        db.sql("INSERT INTO t SELECT f(value) FROM range(3)")
    assert isinstance(caught.value.__cause__, ZeroDivisionError) == ("Zero" in message)
    assert db.sql("FROM t").fetchall() == []


def test_misuse_is_refused(db):
    with pytest.raises(gemmdb.SqlError, match="a function of gemmdb"):
        db.create_function("SUM", abs, None, int)
    with pytest.raises(gemmdb.SqlError, match="is not a type"):
        db.create_function("f", abs, None, "INT); DROP TABLE t")
    db.create_function("again", lambda n: db.sql("SELECT 1").fetchone()[0], [int], int)
    with pytest.raises(gemmdb.SqlError, match="cannot use the same database"):
        db.sql("SELECT again(1)")
    with pytest.raises(gemmdb.SqlError, match="given DOUBLE, which would lose digits"):
        db.sql("SELECT again(2.9)")
    with pytest.raises(gemmdb.SqlError, match="takes 1 argument"):
        db.sql("SELECT again(1, 2)")
