"""Ranks the Cranfield abstracts by keywords, by meaning, and by both in one query.

    pip install huggingface_hub onnxruntime "tokenizers>=1"
    python examples/hybrid.py FOLDER

FOLDER has cranfield_docs.parquet and cranfield_queries.parquet, each as `id, text`, and
cranfield_relevant.parquet as `query_id, doc_id`. The collection is Cleverdon and colleagues'.
"""

import sys
from pathlib import Path

import gemmdb
import numpy as np
from sentences import Embedder

# The model reads 256 tokens, which is about this many characters.
LONGEST = 1100
# Reciprocal rank fusion: each ranking gives a document 1 / (60 + its place).
SEARCH = """
WITH keywords AS (
    SELECT id, row_number() OVER (ORDER BY score DESC, id) AS place
    FROM bm25((SELECT id, text FROM docs), $1) QUALIFY place <= 100),
meaning AS (
    SELECT id, row_number() OVER (ORDER BY distance, id) AS place
    FROM (SELECT id, v <=> $2 AS distance FROM docs
          ORDER BY distance FETCH APPROX FIRST 100 ROWS ONLY))
SELECT id, k.place AS keywords, m.place AS meaning, row_number() OVER (ORDER BY
    coalesce(1.0 / (60 + k.place), 0) + coalesce(1.0 / (60 + m.place), 0) DESC, id) AS together
FROM keywords k FULL JOIN meaning m USING (id)"""
RANKINGS = ("keywords", "meaning", "together")


def gain(places: list[int | None]) -> float:
    return float(sum(1 / np.log2(1 + place) for place in places if place and place <= 10))


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    db, embed = gemmdb.connect(), Embedder()
    for name in ("docs", "queries", "relevant"):
        path = str(Path(sys.argv[1], f"cranfield_{name}.parquet")).replace("'", "''")
        db.sql(f"CREATE TABLE raw_{name} AS FROM '{path}'")
    docs = db.sql("SELECT id, text FROM raw_docs").to_numpy()
    vectors = np.stack([embed(text[:LONGEST]) for text in docs["text"]])
    db.sql("CREATE TABLE docs (id BIGINT, text TEXT, v HALF[384])")
    db.append("docs", {**docs, "v": vectors.astype("float16")})
    db.sql("CREATE INDEX ON docs USING text (text); CREATE INDEX ON docs USING ivf (v)")

    scores = []
    for query, text in db.sql("SELECT id, text FROM raw_queries"):
        judged = db.sql("SELECT doc_id FROM raw_relevant WHERE query_id = $1", [query])
        relevant = {doc for (doc,) in judged}
        found = [places for doc, *places in db.sql(SEARCH, [text, embed(text)]) if doc in relevant]
        ideal = gain(list(range(1, len(relevant) + 1)))
        scores.append([gain([row[at] for row in found]) / ideal for at in range(len(RANKINGS))])
    for name, score in zip(RANKINGS, np.mean(scores, axis=0), strict=True):
        print(f"{name:9} nDCG@10 {score:.3f}")


if __name__ == "__main__":
    main()
