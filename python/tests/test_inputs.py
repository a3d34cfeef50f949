import gemmdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

X = np.random.default_rng(0).random((20000, 3))
IDS = np.arange(1, len(X) + 1)
ARROW = pa.table({"id": IDS, "v": pa.FixedSizeListArray.from_arrays(X.ravel(), 3)})
FORMS = {
    "numpy": lambda: X,
    "columns first": lambda: np.asfortranarray(X),
    "big-endian": lambda: X.astype(">f8"),
    "dict": lambda: {"id": IDS, "v": X},
    "records": lambda: np.array(list(zip(IDS, X, strict=True)), [("id", "i8"), ("v", "f8", 3)]),
    "arrow": lambda: ARROW,
    "reader": lambda: ARROW.to_reader(max_chunksize=999),
    "pandas": lambda: pd.DataFrame({"id": IDS, "v": list(X)}),
    "indexed": lambda: pd.DataFrame({"id": IDS, "v": list(X)}).set_index("id"),
    "polars": lambda: pl.DataFrame({"id": IDS, "v": X}),
    "lazy": lambda: pl.LazyFrame({"id": IDS, "v": X}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(db, form):
    db.register("lent", FORMS[form]())
    db.sql("CREATE TABLE kept (id BIGINT, v DOUBLE[3])")
    assert db.append("kept", FORMS[form]()) == len(X)
    for table in ("lent", "kept"):
        arrays = db.sql(f"SELECT * FROM {table} ORDER BY id").to_numpy()
        np.testing.assert_array_equal(arrays["id"], IDS)
        np.testing.assert_array_equal(arrays["v"], X, strict=True)


def test_vectors_cross_both_ways_without_a_copy(db):
    db.register("lent", X)
    back = db.sql("SELECT v FROM lent").to_numpy()["v"]
    assert (back.ctypes.data, back.shape, back.flags.writeable) == (X.ctypes.data, X.shape, False)


def test_sparse_matrices_multiply_as_in_scipy(db):
    a = scipy.sparse.random_array((30, 20), density=0.2, format="csr", rng=0)
    db.register("a", a)
    db.register("b", scipy.sparse.csc_matrix(a.T))
    sql = "SELECT a.i, b.j, sum(a.v * b.v) FROM a JOIN b ON a.j = b.i GROUP BY a.i, b.j"
    i, j, v = db.sql(sql).to_numpy().values()
    product = scipy.sparse.coo_array((v, (i - 1, j - 1)), shape=(30, 30))
    np.testing.assert_allclose(product.toarray(), (a @ a.T).toarray(), rtol=1e-14)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_changed_array_changes_its_view_but_no_table(db, use_device, device):
    use_device(db, device)
    x = np.ones((300000, 2), "float32")
    db.register("lent", x)
    db.sql("CREATE TABLE copied AS SELECT * FROM lent")
    db.sql("CREATE TABLE appended (id BIGINT, v FLOAT[2])")
    db.append("appended", x)
    db.sql("CREATE TABLE bound AS SELECT $1 AS m", [x])
    db.sql("CREATE TABLE edges AS VALUES (1, 1)")

    def first(table):
        sql = f"SELECT sum(v) FROM edges JOIN {table} ON id = column1 GROUP BY column2"
        return db.sql(sql).fetchall()[0][0]

    assert first("lent") == first("copied") == [1, 1]
    x[0] = 7
    assert [first(table) for table in ("lent", "copied", "appended")] == [[7, 7], [1, 1], [1, 1]]
    assert db.sql("SELECT m[1] FROM bound").fetchall() == [([1, 1],)]
    assert db.sql("SELECT DISTINCT device FROM system.decisions").fetchall() == [(device,)]


def test_an_appended_array_finds_its_column_and_goes_on_numbering(db):
    name = '"x; DROP TABLE t"'
    db.sql(f"CREATE TABLE {name} (id INT, note TEXT DEFAULT 'new', embedding DOUBLE[3])")
    db.append(name, X[:2])
    db.append(name, X[:1])
    assert db.sql(f"SELECT id, note FROM {name}").fetchall() == [(n, "new") for n in (1, 2, 3)]


def test_a_stream_that_fails_appends_nothing(db):
    def batches():
        yield from ARROW.to_batches()
        raise OSError("the disk fell off")

    db.sql("CREATE TABLE t (id BIGINT, v DOUBLE[3])")
    with pytest.raises(gemmdb.Error, match="the disk fell off"):
        db.append("t", pa.RecordBatchReader.from_batches(ARROW.schema, batches()))
    assert db.sql("SELECT count(*) FROM t").fetchall() == [(0,)]


def test_a_source_that_writes_is_refused_and_nothing_stays_locked(db):
    def batches():
        db.sql("DELETE FROM t")
        yield from ARROW.to_batches()

    db.sql("CREATE TABLE t (id BIGINT, v DOUBLE[3])")
    with pytest.raises(gemmdb.Error, match="an append is reading its source"):
        db.append("t", pa.RecordBatchReader.from_batches(ARROW.schema, batches()))
    assert db.append("t", ARROW) == len(X)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([2**53 + 1, None], "Int64"), [2**53 + 1, None]),
        (pd.Categorical(["a", None]), ["a", None]),
        (pa.array([1, None]), [1, None]),
        (pd.Series([None, np.eye(1), np.eye(1) * 2]), [None, [[1]], [[2]]]),
        (pd.Series([np.ones((1, 1)), np.ones((1, 2))]), [[[1]], [[1, 1]]]),
        (pl.Series([["a"], None]), [["a"], None]),
        (pl.Series(["a", None], dtype=pl.Categorical), ["a", None]),
        (pl.Series([None, None]), [None, None]),
        (pa.array([["a"]], pa.list_(pa.string_view())), [["a"]]),
    ],
)
def test_columns_keep_their_nulls_and_can_be_read_back(db, values, expected):
    db.register("t", pl.DataFrame({"v": values}) if isinstance(values, pl.Series) else values)
    result = db.sql("FROM t")
    assert result.fetchall() == [(cell,) for cell in expected]
    assert len(result.to_numpy().popitem()[1]) == len(result.to_pandas()) == len(expected)


def test_append_folds_letter_case_as_create_table_did(db):
    db.sql("CREATE TABLE t (Price DOUBLE, v FLOAT[1])")
    db.append("t", pd.DataFrame({"Price": [1.5], "v": [[0.5]]}))
    assert db.sql("FROM t").fetchall() == [(1.5, [0.5])]


def test_pandas_types_and_missing_values(db):
    frame = pd.DataFrame({"s": ["a", None], "c": pd.Categorical(["x", "y"]), 0: [np.nan, 1]})
    db.register("t", frame)
    assert db.sql('SELECT s, c, "0" FROM t').fetchall() == [("a", "x", None), (None, "y", 1)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("items.csv", "not str"),
        (np.ones((2, 0)), "shape"),
        (np.ones((2, 2, 2, 2, 2)), "shape"),
        (np.ones(2, complex), "complex"),
        (pa.table([[1], [2]], ["a", "a"]), "twice|two"),
        ({"b": "hello"}, "column 'b'"),
        (pd.DataFrame({"mixed": [1, "a"]}), "column 'mixed'"),
        (pa.table({"v": pa.array([[]], pa.list_(pa.float32(), 0))}), "size"),
        ({}, "column"),
    ],
)
def test_what_is_no_table_is_refused(db, data, cause):
    with pytest.raises((TypeError, ValueError, gemmdb.SqlError), match=cause):
        db.register("t", data)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 7), (7, 3)),
        ((7,), (7, 3)),
        ((5, 7), (7,)),
        ((7,), (7,)),
        ((4, 5, 7), (7, 3)),
        ((5, 7), (4, 7, 3)),
        ((4, 5, 7), (4, 7, 3)),
        ((7,), (4, 7, 3)),
        ((5, 0), (0, 3)),
    ],
)
def test_gemm_agrees_with_numpy(shapes, dtype):
    a, b = (np.random.default_rng(0).integers(9, size=shape).astype(dtype) for shape in shapes)
    expected = (a @ b).astype("float32" if dtype == "float32" else "float64")
    for layout in (np.ascontiguousarray, np.asfortranarray):
        np.testing.assert_array_equal(gemmdb.gemm(layout(a), layout(b)), expected, strict=True)


def test_gemm_keeps_f64_on_the_gpu(db, use_device):
    use_device(db, "gpu")
    product = db.gemm(np.full((2, 2), 1 + 2.0**-40), np.eye(2, dtype="float32"), device="gpu")
    assert product.flags.writeable and (product == 1 + 2.0**-40).all()
    assert db.sql("SELECT device, dtype FROM system.decisions").fetchall() == [("gpu", "f64")]
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 3\)"):
        db.gemm(np.ones((2, 3)), np.ones((2, 3)))
