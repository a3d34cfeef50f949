import datetime
import decimal

import gemmdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

MIXED = """SELECT * FROM (VALUES
    (9007199254740993, 'a', CAST([0.1, 2] AS DOUBLE[2]), CAST([[1, 2]] AS MATRIX(1, 2, FLOAT))),
    (NULL, NULL, NULL, CAST([[3, 4]] AS MATRIX(1, 2, FLOAT)))) t(id, s, v, m)"""


def test_one_result_reads_in_every_form(db):
    result = db.sql(MIXED)
    rows = [(9007199254740993, "a", [0.1, 2], [[1, 2]]), (None, None, None, [[3, 4]])]
    assert result.fetchall() == list(result) == result.to_polars().rows() == rows
    assert pa.table(result) == result.to_arrow()
    assert result.to_polars().schema["v"] == pl.Array(pl.Float64, 2)

    arrays = result.to_numpy()
    assert arrays["id"].tolist() == [9007199254740993, None]
    assert arrays["v"].tolist() == [[0.1, 2], [None, None]]
    assert (arrays["m"].shape, arrays["m"].dtype) == ((2, 1, 2), np.float32)

    frame = result.to_pandas()
    assert frame["id"].tolist() == [9007199254740993, pd.NA]
    assert frame["v"][0].dtype == np.float64 and frame["m"][1].shape == (1, 2)


def test_a_result_without_rows_keeps_its_shape(db):
    result = db.sql(f"{MIXED} WHERE false")
    assert result.to_numpy()["v"].shape == (0, 2)
    assert result.to_pandas().shape == result.to_polars().shape == (0, 4)
    assert db.sql("SET compute.device = 'cpu'").fetchall() == []


def test_lists_of_one_length_are_an_axis(db):
    assert db.sql("SELECT [[value, 1]] AS m FROM range(3)").to_numpy()["m"].shape == (3, 1, 2)
    ragged = db.sql("SELECT range(value) AS v FROM range(3)").to_numpy()["v"]
    assert [cell.tolist() for cell in ragged] == [[], [0], [0, 1]]


def test_repeated_names_are_told_apart(db):
    result = db.sql("SELECT a.value, b.value, 3 AS value_1 FROM range(1) a, range(1) b")
    assert result.columns == list(result.to_numpy()) == ["value", "value_2", "value_1"]


def test_writes_run_at_once_and_count_their_rows(db):
    db.sql("CREATE TABLE t (a INT)")
    written = db.sql("INSERT INTO t VALUES (1), (2)")
    assert db.sql("SELECT count(*) FROM t").fetchall() == written.fetchall() == [(2,)]


def test_an_endless_result_streams_and_is_then_spent(db):
    result = db.sql("SELECT zeros(1024) AS v, value FROM range(1000000000000)")
    assert "computed so far" in repr(result)
    assert pa.RecordBatchReader.from_stream(result).read_next_batch()["value"][0].as_py() == 0
    reader = pa.RecordBatchReader.from_stream(result)
    starts = [reader.read_next_batch()["value"][0].as_py() for _ in range(20)]
    assert starts[0] == 0
    assert starts == sorted(set(starts))
    assert starts[-1] * 8 * 1024 > 64 << 20
    with pytest.raises(gemmdb.Error, match="read as a stream"):
        result.to_arrow()


def test_a_large_result_is_of_its_own_snapshot_and_outlives_the_database(db):
    db.sql("CREATE TABLE t AS SELECT zeros(1024) AS v FROM range(20000)")
    result = db.sql("SELECT * FROM t")
    db.sql("DELETE FROM t")
    db.close()
    assert result.to_arrow().num_rows == len(result.to_numpy()["v"]) == 20000


def test_a_late_error_reaches_the_reader_of_a_stream(db):
    dirty = "CASE WHEN value < 30000 THEN '1' ELSE 'a' || chr(0) END"
    db.sql("SET datafusion.execution.target_partitions = 1")
    result = db.sql(f"SELECT zeros(1024), CAST({dirty} AS INT) FROM range(40000)")
    with pytest.raises(pa.ArrowException, match="Cannot cast"):
        pa.table(result)


def test_previews_abbreviate_and_keep_text_as_text(db):
    result = db.sql("SELECT '<b>' || chr(27) AS \"<i>\", zeros(384), eye(9) FROM range(1000)")
    text, page = repr(result), result._repr_html_()
    assert "[0.0, 0.0, 0.0, …] (384)" in text and "[[1.0, 0.0, 0.0, …], …] (9×9)" in text
    assert text.endswith("20 of 1000 rows") and page.count("<tr>") == 22
    assert len(repr(db.sql("SELECT repeat('x', 99999) AS s"))) < 999
    assert "&lt;b&gt;" in page and "<i>" not in page and "\x1b" not in text + page


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -(2**63),
        2**70,
        0.1,
        "'; DROP TABLE t; --",
        b"\0",
        decimal.Decimal("1.50"),
        datetime.date(2024, 1, 31),
        datetime.datetime(2024, 1, 31, 12),
        [[1.5], [2.5]],
        ["a", None],
    ],
)
def test_a_parameter_comes_back_as_it_went(db, value):
    assert db.sql("SELECT $1", [value]).fetchall() == [(value,)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_array_parameters_keep_their_precision(db, dtype):
    a = np.random.default_rng(0).random((3, 5)).astype(dtype)
    product = db.sql("SELECT gemm($1, $2) AS p", [a.T, a[:, 0]]).to_numpy()["p"][0]
    assert product.dtype == dtype
    np.testing.assert_allclose(product, a.T @ a[:, 0], rtol=10 * np.finfo(dtype).eps)


def test_only_plain_values_may_be_narrowed(db):
    db.sql("CREATE TABLE t (f FLOAT, v FLOAT[2])")
    db.sql("INSERT INTO t VALUES ($1, $2)", [0.1, [0.1, 2]])
    db.append("t", {"f": [0.1], "v": [[0.1, 2]]})
    for values in ([np.float64(0.1), None], [None, np.ones(2)], [None, list(np.ones(2))]):
        with pytest.raises(gemmdb.SqlError, match="would lose precision"):
            db.sql("INSERT INTO t VALUES ($1, $2)", values)
    for data in (np.ones((1, 2)), pd.DataFrame({"f": [0.1]}), {"f": np.ones(1)}):
        with pytest.raises(gemmdb.SqlError, match="would lose precision"):
            db.append("t", data)
    with pytest.raises(gemmdb.SqlError, match="FLOAT"):
        db.append("t", {"f": [1e300]})
    assert db.sql("SELECT count(*) FROM t").fetchall() == [(2,)]


def test_float16_stays_float16_through_tables_and_files(db, tmp_path):
    vectors = np.arange(6, dtype="float16").reshape(3, 2) / 7
    np.save(tmp_path / "v.npy", vectors)
    db.sql("CREATE TABLE t (v HALF[2])")
    db.append("t", vectors)
    db.sql(f"INSERT INTO t SELECT v FROM read_npy('{tmp_path}/v.npy')")
    for ending in ("parquet", "csv", "jsonl"):
        db.sql(f"COPY (FROM t LIMIT 3) TO '{tmp_path}/t.{ending}'")
        db.sql(f"COPY t FROM '{tmp_path}/t.{ending}'")
    found = db.sql("SELECT v, v + v AS twice FROM t").to_numpy()
    assert (found["v"].dtype, found["twice"].dtype) == (np.float16, np.float32)
    np.testing.assert_array_equal(found["v"], np.tile(vectors, (5, 1)))
    with pytest.raises(gemmdb.Error, match="would lose precision"):
        db.append("t", vectors.astype("float32"))


def test_many_batches_become_one_array_of_its_own(db):
    result = db.sql("SELECT value * 2 AS n FROM range(300000) ORDER BY n")
    first = result.to_numpy()["n"]
    first[0] = -1
    np.testing.assert_array_equal(result.to_numpy()["n"], np.arange(300000) * 2)
