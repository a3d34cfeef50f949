"""What a program that was written for DuckDB, pandas or Polars calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import gemmdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse


@pytest.fixture
def table(db):
    db.execute("CREATE TABLE t (id BIGINT PRIMARY KEY, name TEXT, v FLOAT[2])")
    rows = [(1, "a", [1.0, 0.0]), (2, "b", [0.0, 1.0]), (3, None, None)]
    assert db.executemany("INSERT INTO t VALUES (?, ?, ?)", rows).rowcount == 3
    return db


def test_execute_gives_the_handle_and_fetching_moves_on(table):
    assert table.execute("SELECT id, name FROM t ORDER BY id") is table
    assert [it[:2] for it in table.description] == [("id", "BIGINT"), ("name", "VARCHAR")]
    assert [it[1] == gemmdb.NUMBER for it in table.description] == [True, False]
    assert (table.fetchone(), table.fetchmany(1), table.rowcount) == ((1, "a"), [(2, "b")], -1)
    assert (table.fetchall(), table.fetchall(), table.fetchone()) == ([(3, None)], [], None)
    assert table.execute("DELETE FROM t WHERE id > 1").rowcount == 2
    assert table.description is None
    with pytest.raises(gemmdb.Error, match="call execute first"):
        table.cursor().fetchone()


def test_threads_that_share_a_handle_fetch_their_own_rows(db):
    db.execute("SELECT 1")
    other = threading.Thread(target=db.execute, args=["SELECT 2"])
    other.start()
    other.join()
    assert db.fetchone() == (1,)


def test_executemany_is_one_write_and_transactions_end_by_methods(table):
    with pytest.raises(gemmdb.IntegrityError, match="duplicate key"):
        table.executemany("INSERT INTO t (id) VALUES (?)", [[4], [1]])
    table.commit()
    for end, count in [(table.rollback, 3), (table.commit, 4)]:
        table.begin()
        table.executemany("INSERT INTO t (id) VALUES ($id)", [{"id": 4}])
        end()
        assert table.cursor().execute("SELECT count(*) FROM t").fetchone() == (count,)


@pytest.mark.parametrize("row", ["NULL", "-1"])
def test_each_broken_constraint_is_an_integrity_error(db, row):
    db.execute("CREATE TABLE c (n INT NOT NULL CHECK (n > 0))")
    with pytest.raises(gemmdb.IntegrityError):
        db.execute(f"INSERT INTO c VALUES ({row})")


def test_parameters_go_by_name(db):
    sql = "SELECT $b - :a, ':a', ({'k': :a})['k'], [1, 2, 3][:n] FROM (SELECT 2 AS n) LIMIT :b"
    assert db.execute(sql, {"a": 1, "b": 5, "spare": 0}).fetchall() == [(4, ":a", 1, [1, 2])]
    with pytest.raises(gemmdb.SqlError, match=r"the parameter \$b"):
        db.execute(sql, {"a": 1})


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_and_polars_read_from_a_handle(table):
    sql = "SELECT id, name, v FROM t WHERE id < ? ORDER BY id"
    expected = {"id": [1, 2], "name": ["a", "b"], "v": [[1.0, 0.0], [0.0, 1.0]]}
    assert pd.read_sql(sql, table, params=[3]).to_dict("list") == expected
    assert [len(it) for it in pd.read_sql("FROM t", table, chunksize=2)] == [2, 1]
    frame = pl.read_database(sql, table, execute_options={"parameters": [3]})
    assert frame.to_dict(as_series=False) == expected
    assert table.execute(sql, [3]).df()["name"].tolist() == table.pl()["name"].to_list()


def test_variables_are_tables_unless_a_table_has_the_name(table):
    t = myFrame = pd.DataFrame({"id": [7], "Price": [2.5]})  # noqa: F841
    points, settings = np.eye(3), {"token": "secret"}  # noqa: F841
    assert table.sql("SELECT price, (SELECT count(*) FROM t) FROM myFrame").fetchall() == [(2.5, 3)]
    assert gemmdb.sql("SELECT id FROM points ORDER BY v[2] DESC LIMIT 1").fetchone() == (2,)
    earlier = table.sql("SELECT 5 AS id")  # noqa: F841
    table.execute("INSERT INTO t (id) SELECT id FROM myframe UNION ALL FROM earlier")
    assert table.execute("SELECT sum(id) FROM t").fetchone() == (18,)
    for sql in ["FROM settings", "CREATE VIEW lost AS FROM points"]:
        with pytest.raises(gemmdb.SqlError, match="not found"):
            table.sql(sql)
    points = np.eye(2)  # noqa: F841
    assert table.sql("SELECT count(*) FROM points").fetchone() == (2,)


def test_append_takes_dicts_and_makes_its_table_when_asked(db):
    rows = [{"id": 1, "v": [0.5, 1.0]}, {"v": [1.0, 2.0], "id": 2, "note": "x"}]
    with pytest.raises(gemmdb.SqlError, match="create=True"):
        db.append("docs", rows)
    assert [db.append("docs", it, create=True) for it in (rows, rows[:1], [])] == [2, 1, 0]
    assert [it[1] for it in db.sql("DESCRIBE docs")] == ["BIGINT", "DOUBLE[2]", "VARCHAR"]
    for _ in range(2):
        db.append("points", np.ones((2, 3), "float32"), create=True)
    assert db.sql("SELECT max(id), typeof(sum(v)) FROM points").fetchall() == [(4, "FLOAT[3]")]
    assert db.append("copy", db.sql("FROM docs"), create=True) == 3


@pytest.mark.parametrize("query", [np.array([[0, 1]], "float32"), [[0.0, 1.0]]])
def test_a_matrix_of_one_row_is_a_query_vector(table, query):
    sql = "SELECT id FROM t ORDER BY cosine_distance(v, ?) LIMIT 1"
    assert table.execute(sql, [query]).fetchall() == [(2,)]
    assert "AllPairsExec" in str(table.execute(f"EXPLAIN {sql}", [query]).fetchall())


def test_triples_become_a_sparse_matrix(db):
    matrix = scipy.sparse.random_array((5, 7), density=0.3, rng=0)
    back = db.sql("FROM matrix").to_scipy(matrix.shape)
    np.testing.assert_array_equal(back.toarray(), matrix.toarray())
    assert db.sql("VALUES (1, 2), (1, 2)").to_scipy().toarray().tolist() == [[0, 2]]
    assert db.sql("SELECT 3 AS v, 2 AS j, 1 AS i").to_scipy().toarray().tolist() == [[0, 3]]
    with pytest.raises(ValueError, match="count from 1"):
        db.sql("VALUES (0, 1)").to_scipy()


def test_tensors_go_in_and_out(table):
    torch = pytest.importorskip("torch")
    query = torch.tensor([0.0, 1.0], requires_grad=True)
    found = table.sql("SELECT name, v FROM t ORDER BY v <-> ? LIMIT 2", [query]).to_torch()
    assert torch.equal(found["v"], torch.tensor([[0.0, 1.0], [1.0, 0.0]]))
    assert list(found["name"]) == ["b", "a"]
    with pytest.raises(ValueError, match="has NULLs"):
        table.sql("SELECT v FROM t").to_torch()


def test_executemany_takes_no_other_threads_write_into_its_transaction(db):
    db.execute("CREATE TABLE t (n INT NOT NULL)")

    def fail(_):
        with pytest.raises(gemmdb.IntegrityError):
            db.executemany("INSERT INTO t VALUES (?)", [[0], [0], [None]])
        db.execute("INSERT INTO t VALUES (1)")

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(fail, range(30)))
    assert db.execute("SELECT count(*), sum(n) FROM t").fetchone() == (30, 30)


def test_only_a_variable_that_is_read_is_looked_at_and_by_its_own_case(db):
    docs, X, x = pa.table({"a": [1, 2]}).to_reader(), np.ones((2, 2)), np.ones((3, 2))  # noqa: F841
    with pytest.raises(gemmdb.SqlError, match="only once"):
        db.sql("FROM docs")
    db.sql("CREATE TABLE docs (a BIGINT)")
    assert db.append("docs", docs) == 2
    assert db.sql("SELECT count(*) FROM X").fetchone() == (2,)
    assert db.sql("SELECT count(*) FROM x").fetchone() == (3,)


def test_dicts_go_into_json(db):
    db.sql("CREATE TABLE t (meta JSON)")
    db.append("t", [{"meta": {"lang": "en"}}])
    db.execute("INSERT INTO t VALUES (?)", [{"lang": "de"}])
    assert db.sql("SELECT meta ->> 'lang' FROM t").fetchall() == [("en",), ("de",)]
