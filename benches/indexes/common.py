"""The data, the queries and the clocks that these benchmarks share."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import gemmdb
import numpy as np
from harness import Array

WIDTH, K, QUERIES, RECALL = 384, 10, 1000, 0.95


def once_ms(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return 1e3 * (time.perf_counter() - started)


def each_ms(run: Callable[[Any], object], arguments: Any) -> float:
    """The median over `arguments`, so that no call finds its data in the processor's cache."""
    return float(np.median([once_ms(partial(run, argument)) for argument in arguments]))


def clustered(rows: int, seed: int = 0, width: int = WIDTH) -> Array:
    """Clusters of about 500 rows, which overlap in 24 dimensions and have noise in all."""
    random = np.random.default_rng(seed)
    centres = random.standard_normal((max(1, rows // 500), 24), "float32")
    axes = random.standard_normal((24, width), "float32")
    vectors = np.empty((rows, width), "float32")

    def fill(block: Array, random: np.random.Generator) -> None:
        points = centres[random.integers(len(centres), size=len(block))]
        points += 0.7 * random.standard_normal(points.shape, "float32")
        random.standard_normal(dtype="float32", out=block)
        block += points @ axes

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fill, np.array_split(vectors, 64), random.spawn(64)))
    return vectors


def load(db: gemmdb.Database, name: str, vectors: Array) -> None:
    db.sql(f"CREATE OR REPLACE TABLE {name} (id BIGINT, v FLOAT[{vectors.shape[1]}])")
    db.append(name, {"id": np.arange(len(vectors)), "v": vectors})


def search(db: gemmdb.Database, kind: str, operator: str = "<->", where: str = "true") -> Array:
    """For each row of `queries`, the ids of its nearest `docs`. `kind` is APPROX or EXACT."""
    found = db.sql(f"""SELECT q.id AS query, d.id FROM queries q
        JOIN (SELECT * FROM docs WHERE {where}) d
        {kind} NEAREST {K} BY DISTANCE q.v {operator} d.v
        ORDER BY q.id""").to_numpy()
    return found["id"].reshape(len(np.unique(found["query"])), -1)


def recall(found: Array, truth: Array) -> float:
    return float((found[:, :, None] == truth[:, None, :]).any(axis=2).mean())


def last_kernels(db: gemmdb.Database, run: Callable[[], object]) -> str:
    """The kernels that `run` uses."""
    ((before,),) = db.sql("SELECT coalesce(max(id), 0) FROM system.decisions")
    run()
    used = db.sql("SELECT DISTINCT kernel FROM system.decisions WHERE id > $1 ORDER BY 1", [before])
    return ", ".join(kernel for (kernel,) in used)
