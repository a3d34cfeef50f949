"""Queries that are repeated with other parameters, whose time is mostly outside the kernels."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from harness import Array, Row, Worker, median_ms, optional, phases
from search import WIDTH, Problem, nearest


def tiny_search(worker: Worker, shrink: int) -> Iterator[Row]:
    problem = Problem(1000, 1)
    name, sql = f"Top 10 of {len(problem.items):,} × {WIDTH}, repeated", nearest()
    parameters = [{"file": worker.file("query", problem.queries)}]
    tables = [problem.table(worker, "items")]
    reply = worker.ask(do="sql", sql=sql, parameters=parameters, tables=tables, device="auto")
    problem.check(np.fromfile(f"{worker.out}0", "int64"))
    yield Row(name, reply["total_ms"], "", None, note=phases(reply))
    if (gemmdb := optional("gemmdb")) is None:
        return
    with gemmdb.connect() as db:
        db.sql(f"CREATE TABLE items (id BIGINT, v FLOAT[{WIDTH}])")
        db.append("items", problem.columns("items"))
        query = problem.queries[0]
        ms = median_ms(lambda: db.sql(sql, [query]).to_numpy()["id"], problem.check)
    yield Row(f"{name}, from Python", ms, "DuckDB", problem.duckdb_ms(), 5)


def list_of_ids(worker: Worker, shrink: int) -> Iterator[Row]:
    """Two lists take turns, so that no run can use what the one before has built."""
    if (gemmdb := optional("gemmdb")) is None:
        return
    ids = np.random.default_rng(0).permutation(1_000_000 // shrink)
    lists = np.split(ids[: len(ids) // 10 * 2], 2)
    with gemmdb.connect() as db:
        db.register("arrays", {"id": ids})
        db.sql("CREATE TABLE t AS SELECT * FROM arrays")

        def time_ms(sql: str) -> float:
            turns = cycle(lists)

            def run() -> tuple[Array, int]:
                wanted = next(turns)
                return wanted, db.sql(sql, [wanted]).fetchall()[0][0]

            return median_ms(run, lambda found: np.testing.assert_equal(found[1], found[0].sum()))

        ms = time_ms("SELECT sum(id) FROM t WHERE id = ANY($1)")
        join = time_ms("SELECT sum(id) FROM t JOIN (SELECT unnest($1) AS id) USING (id)")
    name = f"`id = ANY($1)`, {len(lists[0]):,} of {len(ids):,} ids, from Python"
    yield Row(name, ms, "gemmdb, as a join", join, 0.5)
