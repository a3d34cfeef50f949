"""Keeps a store of documents up to date while another process searches it.

Only documents whose text has changed are embedded again. Each round is one transaction, so the
searcher sees all of it or none.
"""

import multiprocessing
import tempfile
import time
import zlib

import gemmdb
import numpy as np
from numpy.typing import NDArray

WIDTH = 256
QUESTION = "how are lost parcels refunded"
ROUNDS = [
    {
        "hours": "the shop opens at nine",
        "post": "parcels are sent on mondays",
        "jobs": "we are hiring",
    },
    {"hours": "the shop opens at nine", "post": "lost parcels are traced", "jobs": "we are hiring"},
    {"hours": "the shop opens at nine", "refunds": "lost parcels are refunded in full"},
]


def embed(text: str) -> NDArray[np.float32]:
    """Counts hashed words. A real store would call a model here."""
    slots = [zlib.crc32(word.encode()) % WIDTH for word in text.split()]
    return np.bincount(slots, minlength=WIDTH).astype("float32")


def ingest(db: gemmdb.Database, documents: dict[str, str]) -> None:
    db.register("source", {"name": list(documents), "text": list(documents.values())})
    db.sql("BEGIN")
    changed = db.sql("SELECT name, text FROM source EXCEPT SELECT name, text FROM docs").fetchall()
    for name, text in changed:
        db.sql("INSERT OR REPLACE INTO docs VALUES ($1, $2, $3)", [name, text, embed(text)])
    gone = db.sql("DELETE FROM docs WHERE name NOT IN (SELECT name FROM source) RETURNING name")
    db.sql("COMMIT")
    print(f"embedded {len(changed)}, removed {len(gone.fetchall())}", flush=True)


def search(folder: str) -> None:
    """Prints the best answer whenever it changes, until it is the last round's."""
    best = None
    with gemmdb.connect(folder, read_only=True) as db:
        while best != ROUNDS[-1]["refunds"]:
            sql = "SELECT text FROM docs ORDER BY cosine_distance(v, $1) LIMIT 1"
            [(found,)] = db.sql(sql, [embed(QUESTION)])
            if found != best:
                print(f"best answer: {found}", flush=True)
            best = found
            time.sleep(0.02)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, gemmdb.connect(folder) as db:
        db.sql(f"CREATE TABLE docs (name TEXT PRIMARY KEY, text TEXT NOT NULL, v FLOAT[{WIDTH}])")
        ingest(db, ROUNDS[0])
        context = multiprocessing.get_context("spawn")
        searcher = context.Process(target=search, args=[folder], daemon=True)
        searcher.start()
        for documents in ROUNDS[1:]:
            time.sleep(1)
            ingest(db, documents)
        searcher.join()


if __name__ == "__main__":
    main()
