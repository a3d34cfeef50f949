"""Files as NumPy, SciPy, pandas and NetworkX write them."""

import gzip

import gemmdb
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

VECTORS = np.random.default_rng(0).integers(0, 64, (3, 40)).astype("float32") / 8


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("cell", [np.asarray, list, np.ndarray.tolist])
def test_vectors_in_the_cells_of_a_frame(db, cell):
    pd.DataFrame({"Embedding": [cell(it) for it in VECTORS]}).to_csv("t.csv")
    found = db.sql("SELECT embedding FROM 't.csv'").to_numpy()["embedding"]
    np.testing.assert_array_equal(found, VECTORS)


def test_an_array_that_numpy_has_abridged(db):
    pd.DataFrame({"id": [1], "v": [np.zeros(1536)]}).to_csv("t.csv", index=False)
    with pytest.raises(gemmdb.SqlError, match="has lost most of this array"):
        db.sql("FROM 't.csv'")


def test_records_in_json(db):
    frame = pd.DataFrame({"id": [1, 2], "v": VECTORS[:2].tolist()})
    frame.to_json("t.json", orient="records", indent=2)
    np.testing.assert_array_equal(db.sql("FROM 't.json'").to_numpy()["v"], VECTORS[:2])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_alone_and_in_archives(db, save):
    np.save("t.npy", VECTORS)
    save("one.npz", VECTORS)
    save("two.npz", x=np.asfortranarray(VECTORS), label=np.arange(3))
    for path, column in [("t.npy", "v"), ("one.npz", "v"), ("two.npz", "x")]:
        np.testing.assert_array_equal(db.sql(f"FROM '{path}'").to_numpy()[column], VECTORS)
    assert db.sql("SELECT id, label FROM 'two.npz'").fetchall() == [(1, 0), (2, 1), (3, 2)]
    save("odd.npz", x=VECTORS, y=np.arange(2))
    with pytest.raises(gemmdb.SqlError, match="have 3 and 2 rows"):
        db.sql("FROM 'odd.npz'")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_matrices(db, layout):
    matrix = scipy.sparse.random_array((300, 200), density=0.2, rng=0, format=layout)
    scipy.sparse.save_npz("m.npz", matrix)
    scipy.io.mmwrite("m.mtx", matrix)
    for path in ["m.npz", "m.mtx"]:
        found = db.sql(f"FROM '{path}'").to_scipy(matrix.shape)
        np.testing.assert_array_equal(found.toarray(), matrix.toarray())


def test_a_matrix_that_compresses_well(db):
    with gzip.open("m.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, np.eye(300), symmetry="general")
    assert db.sql("SELECT count(*), sum(v) FROM 'm.mtx.gz'").fetchall() == [(90_000, 300)]


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_the_edge_lists_of_networkx(db, delimiter):
    graph = nx.les_miserables_graph()
    graph.add_edge("Valjean", "nobody", colour="red, white")
    nx.write_edgelist(graph, "g.edgelist", delimiter=delimiter)
    assert db.sql("FROM 'g.edgelist'").fetchall() == list(graph.edges(data="weight", default=1))
