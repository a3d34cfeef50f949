"""APPROX, `kmeans` and `bm25` on the CPU beside FAISS and bm25s. Run it as `python indexes.py`."""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gemmdb
import numpy as np
import report
from harness import Array, Row, median_ms, optional

WIDTH, K, QUERIES, RECALL = 384, 10, 1000, 0.95
ONE = f"SELECT id FROM docs ORDER BY v <-> $1 FETCH APPROX FIRST {K} ROWS ONLY"
MANY = f"""SELECT q.id, d.id FROM queries q JOIN docs d {{}} NEAREST {K} BY DISTANCE q.v <-> d.v
    ORDER BY q.id"""


def once_ms(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - started)


def each_ms(run: Callable[[Any], object], arguments: Any) -> float:
    """The median over `arguments`, so that no call finds its data in the processor's cache."""
    return float(np.median([once_ms(partial(run, argument)) for argument in arguments]))


def clustered(rows: int) -> Array:
    """Clusters of about 500 rows, which overlap in 24 dimensions and have noise in all."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((max(1, rows // 500), 24), "float32")
    points = centres[random.integers(len(centres), size=rows)]
    points += 0.7 * random.standard_normal(points.shape, "float32")
    vectors: Array = points @ random.standard_normal((24, WIDTH), "float32")
    for block in np.array_split(vectors, 16):
        block += random.standard_normal(block.shape, "float32")
    return vectors


def recall(found: Array, truth: Array) -> float:
    return float((found[:, :, None] == truth[:, None, :]).any(axis=2).mean())


def faiss_search(faiss: Any, docs: Array, queries: Array, truth: Array) -> tuple[list[Any], str]:
    """Its times to build, for one query and for all, with the fewest probes that reach RECALL."""
    index = faiss.index_factory(WIDTH, f"IVF{int(len(docs) ** 0.5)},Flat")
    build_ms = once_ms(lambda: (index.train(docs), index.add(docs)))
    while (reached := recall(index.search(queries, K)[1], truth)) < RECALL:
        index.nprobe += 1 + index.nprobe // 10
    one_ms = each_ms(lambda query: index.search(query[None], K), queries)
    many_ms = median_ms(lambda: index.search(queries, K), lambda _: None)
    return [build_ms, one_ms, many_ms], f"; FAISS {reached:.3f} with {index.nprobe} probes"


def vectors(db: gemmdb.Database, rows: int, faiss: Any) -> Iterator[Row]:
    queries, docs = np.split(clustered(QUERIES + rows), [QUERIES])
    for name, values in (("docs", docs), ("queries", queries)):
        db.sql(f"CREATE TABLE {name} (id BIGINT, v FLOAT[{WIDTH}])")
        db.append(name, {"id": np.arange(len(values)), "v": values})

    def search(kind: str) -> Array:
        return db.sql(MANY.format(kind)).to_numpy()["id_1"].reshape(QUERIES, K)

    def check(found: Array) -> None:
        if recall(found, truth) < RECALL - 0.01:
            raise AssertionError(f"wrong answer: the recall is {recall(found, truth):.3f}")

    truth = search("EXACT")
    ours = [
        once_ms(lambda: db.sql("CREATE INDEX ON docs USING ivf (v) WITH (metric = 'l2')")),
        each_ms(lambda query: db.sql(ONE, [query]).to_numpy(), queries),
        median_ms(lambda: search("APPROX"), check),
    ]
    theirs, note = faiss_search(faiss, docs, queries, truth) if faiss else ([None] * 3, "")
    notes = ["", "", f"recall {recall(search('APPROX'), truth):.3f}{note}"]
    names = ["Building the IVF index", "APPROX, one query", f"APPROX, {QUERIES:,} queries"]
    for row in zip(names, ours, ["FAISS IVF"] * 3, theirs, [1, 0.7, 1], notes, strict=True):
        yield Row(*row)

    k = min(1024, rows // 50)

    def ours_ms(iterations: int) -> float:
        sql = f"FROM kmeans((SELECT v FROM docs), {k}, iterations => {iterations})"
        return once_ms(lambda: db.sql(sql).to_numpy())

    def theirs_ms(iterations: int) -> float:
        model = faiss.Kmeans(WIDTH, k, niter=iterations, max_points_per_centroid=rows)
        return once_ms(lambda: model.train(docs))

    peer_ms = (theirs_ms(3) - theirs_ms(1)) / 2 if faiss else None
    yield Row(
        f"`kmeans`, k = {k:,}, an iteration", (ours_ms(2) - ours_ms(0)) / 2, "FAISS", peer_ms, 1
    )


def keywords(db: gemmdb.Database, rows: int, bm25s: Any) -> Iterator[Row]:
    random, vocabulary = (
        np.random.default_rng(0),
        np.array([f"w{it}" for it in range(100_000)], "O"),
    )

    def draw(count: int, length: int) -> list[list[str]]:
        """By Zipf's law, less the 30 commonest words, which would be stop words."""
        ranks = (30 * (len(vocabulary) / 30) ** random.random((count, length))).astype(int)
        return list(vocabulary[ranks].tolist())

    texts, queries = draw(rows, 40), draw(100, 5)
    db.sql("CREATE TABLE notes (id BIGINT, body TEXT)")
    db.append("notes", {"id": np.arange(rows), "body": [" ".join(words) for words in texts]})
    build_ms = once_ms(lambda: db.sql("CREATE INDEX ON notes USING text (body)"))
    top = f"SELECT id, score FROM bm25(notes, $1) ORDER BY score DESC LIMIT {K}"
    ours_ms = each_ms(lambda words: db.sql(top, [" ".join(words)]).to_numpy(), queries)
    peer_ms = None
    if bm25s:
        model = bm25s.BM25(k1=1.2, b=0.75, method="lucene")
        model.index(texts, show_progress=False)
        retrieve = partial(model.retrieve, k=K, show_progress=False)
        peer_ms = each_ms(lambda words: retrieve([words]), queries)
        scores = db.sql(top, [" ".join(queries[0])]).to_numpy()["score"]
        np.testing.assert_allclose(scores, retrieve(queries[:1]).scores[0], 1e-5)
    yield Row(f"`bm25`, top {K}", ours_ms, "bm25s", peer_ms, 1, f"built in {build_ms / 1e3:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="at least 1,000")
    parser.add_argument("--only", choices=("vectors", "keywords"))
    arguments = parser.parse_args()
    if arguments.rows < 1000:
        parser.error("--rows must be at least 1,000")
    print(report.table_head(f"{arguments.rows:,} rows."))
    for measure, peer in ((vectors, "faiss"), (keywords, "bm25s")):
        if arguments.only in (None, measure.__name__):
            with gemmdb.connect() as db:
                db.sql("SET compute.device = 'cpu'")
                for row in measure(db, arguments.rows, optional(peer)):
                    print(report.table_line(row), flush=True)


if __name__ == "__main__":
    main()
