"""APPROX beside FAISS's IVF and usearch's HNSW on the CPU, and beside our exact search on a GPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import gemmdb
import numpy as np
from harness import Array, Row, median_ms, optional

from . import common
from .common import QUERIES, RECALL, WIDTH, K, each_ms, once_ms, recall
from .curves import Curves, Point

ONE = f"SELECT id FROM docs ORDER BY v <-> $1 FETCH APPROX FIRST {K} ROWS ONLY"
INDEX = "CREATE INDEX ON docs USING ivf (v) WITH (metric = 'l2')"
SINGLE_QUERIES = 300
HIGHEST_RECALL = 0.99


@dataclass
class Contender:
    name: str
    build_ms: float
    efforts: list[Any]
    """Its settings, from the fastest."""
    tune: Callable[[Any], object]
    one: Callable[[Array], object]
    many: Callable[[], Array]

    def curve(self, queries: Array, truth: Array) -> Iterator[Point]:
        for effort in self.efforts:
            self.tune(effort)
            reached = recall(self.many(), truth)
            if reached > 0.75:
                one_ms = each_ms(self.one, queries[:SINGLE_QUERIES])
                yield Point(reached, one_ms, median_ms(self.many, lambda _: None))
            if reached > HIGHEST_RECALL:
                return


def ours(db: gemmdb.Database) -> Contender:
    return Contender(
        "gemmdb",
        once_ms(lambda: db.sql(INDEX)),
        [0.8, 0.9, RECALL, 0.98, HIGHEST_RECALL],
        lambda share: db.sql(f"SET compute.recall = {share}"),
        lambda query: db.sql(ONE, [query]).to_numpy(),
        partial(common.search, db, "APPROX"),
    )


def faiss_ivf(faiss: Any, docs: Array, queries: Array) -> Contender:
    index = faiss.index_factory(WIDTH, f"IVF{int(len(docs) ** 0.5)},Flat")
    return Contender(
        "FAISS IVF",
        once_ms(lambda: (index.train(docs), index.add(docs))),
        sorted({round(1.3**step) for step in range(26)}),
        partial(setattr, index, "nprobe"),
        lambda query: index.search(query[None], K),
        lambda: index.search(queries, K)[1],
    )


def usearch_hnsw(usearch: Any, docs: Array, queries: Array) -> Contender:
    index = usearch.Index(ndim=WIDTH, metric="l2sq")
    return Contender(
        "usearch HNSW",
        once_ms(lambda: index.add(np.arange(len(docs)), docs)),
        [round(K * 1.3**step) for step in range(16)],
        partial(setattr, index, "expansion_search"),
        lambda query: index.search(query, K),
        lambda: index.search(queries, K).keys,
    )


def loaded(db: gemmdb.Database, rows: int) -> tuple[Array, Array]:
    queries, docs = np.split(common.clustered(QUERIES + rows), [QUERIES])
    common.load(db, "docs", docs)
    common.load(db, "queries", queries)
    return docs, queries


def on_cpu(db: gemmdb.Database, rows: int, curves: Curves) -> Iterator[Row]:
    docs, queries = loaded(db, rows)
    truth, contenders = common.search(db, "EXACT"), [ours(db)]
    for module, build in (("faiss", faiss_ivf), ("usearch.index", usearch_hnsw)):
        if peer := optional(module):
            contenders.append(build(peer, docs, queries))
    figures = {}
    for it in contenders:
        curves[it.name] = list(it.curve(queries, truth))
        if point := next((point for point in curves[it.name] if point.recall >= RECALL), None):
            figures[it.name] = (it.build_ms, point.one_ms, point.many_ms, point.recall)
    *own, reached = figures.pop("gemmdb")
    names = ["Building the index", "APPROX, one query", f"APPROX, {QUERIES:,} queries"]
    for peer, theirs in figures.items() or [("FAISS IVF", (None,) * 3 + (0,))]:
        notes = ["", *[f"recall {reached:.3f} and {theirs[3]:.3f}"] * 2]
        for row in zip(names, own, [peer] * 3, theirs[:3], [1, 0.7, 1], notes, strict=True):
            yield Row(*row)


def on_gpu(db: gemmdb.Database, rows: int) -> Iterator[Row]:
    loaded(db, rows)
    exact, approximate = (partial(common.search, db, kind) for kind in ("EXACT", "APPROX"))
    truth = exact()
    exact_ms = median_ms(exact, lambda found: np.testing.assert_array_equal(found, truth))
    build_ms = once_ms(lambda: db.sql(INDEX))

    def check(found: Array) -> None:
        if recall(found, truth) < RECALL - 0.01:
            raise AssertionError(f"wrong answer: the recall is {recall(found, truth):.3f}")

    ours_ms = median_ms(approximate, check)
    note = f"{common.last_kernels(db, approximate)}: recall {recall(approximate(), truth):.3f}"
    yield Row(f"Building the index, {rows:,} rows, GPU", build_ms, "", None)
    yield Row(f"APPROX, {QUERIES:,} queries there", ours_ms, "gemmdb, exact", exact_ms, 8, note)
