"""`bm25` beside bm25s."""

from collections.abc import Iterator
from functools import partial

import gemmdb
import numpy as np
from harness import Row, optional

from .common import K, each_ms, once_ms


def measure(db: gemmdb.Database, rows: int) -> Iterator[Row]:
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
    if bm25s := optional("bm25s"):
        model = bm25s.BM25(k1=1.2, b=0.75, method="lucene")
        model.index(texts, show_progress=False)
        retrieve = partial(model.retrieve, k=K, show_progress=False)
        peer_ms = each_ms(lambda words: retrieve([words]), queries)
        scores = db.sql(top, [" ".join(queries[0])]).to_numpy()["score"]
        np.testing.assert_allclose(scores, retrieve(queries[:1]).scores[0], 1e-5)
    yield Row(f"`bm25`, top {K}", ours_ms, "bm25s", peer_ms, 1, f"built in {build_ms / 1e3:.1f} s")
