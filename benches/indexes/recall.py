"""Whether APPROX finds what `compute.recall` asks for, under filters and as the data changes."""

from collections.abc import Iterator
from functools import partial

import gemmdb
import numpy as np
from harness import Array

from . import common
from .common import QUERIES, RECALL

FILTERS = {"All rows": "true", "10% pass": "id % 10 = 1", "0.1% pass": "id % 1000 = 1"}
TOLERANCE = 0.01


def cell(db: gemmdb.Database, where: str) -> str:
    search = partial(common.search, db, operator="<=>", where=where)
    reached = common.recall(search("APPROX"), search("EXACT"))
    if reached < RECALL - TOLERANCE:
        raise AssertionError(f"wrong answer: the recall is {reached:.3f} where {where}")
    kernels = common.last_kernels(db, lambda: search("APPROX"))
    if "ivf" not in kernels:
        return "exact"
    return f"{reached:.3f}{', some exact' if 'topk' in kernels else ''}"


def table(db: gemmdb.Database, rows: int, given: dict[str, Array]) -> Iterator[str]:
    random = np.random.default_rng(0)
    kinds = {
        "Clustered": common.clustered(QUERIES + rows),
        "Uniform": random.uniform(-1, 1, (QUERIES + rows, common.WIDTH)).astype("float32"),
        "Uniform in 8 dimensions": random.uniform(-1, 1, (QUERIES + rows, 8)).astype("float32"),
        **{name: random.permutation(it).astype("float32") for name, it in given.items()},
    }
    yield f"| Data | Rows | {' | '.join(FILTERS)} | A quarter replaced | Half replaced |"
    yield "|---|" + "--:|" * (3 + len(FILTERS))
    for name, vectors in kinds.items():
        queries, docs = np.split(vectors, [QUERIES])
        common.load(db, "docs", docs)
        common.load(db, "queries", queries)
        db.sql("CREATE INDEX ON docs USING ivf (v)")
        cells = [cell(db, where) for where in FILTERS.values()]

        others = common.clustered(len(vectors), seed=1, width=docs.shape[1])
        common.load(db, "queries", np.concatenate([queries[::2], others[-QUERIES // 2 :]]))
        for quarter in (0, 2):
            ids = np.arange(quarter, len(docs), 4)
            db.sql("CREATE OR REPLACE TABLE others AS FROM docs LIMIT 0")
            db.append("others", {"id": ids, "v": others[ids]})
            db.sql("UPDATE docs SET v = o.v FROM others o WHERE o.id = docs.id")
            cells.append(cell(db, "true"))
        yield f"| {name} | {len(docs):,} | {' | '.join(cells)} |"
