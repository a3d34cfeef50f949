"""B6: the product of two (i, j, v) tables."""

from collections.abc import Iterator

import numpy as np
from harness import Array, Row, Worker, median_ms, optional, phases

QUERY = "SELECT a.i, b.j, sum(a.v * b.v) FROM a JOIN b ON a.j = b.i GROUP BY a.i, b.j"


def b6(worker: Worker, shrink: int) -> Iterator[Row]:
    side, random = 512 // shrink, np.random.default_rng(0)
    matrices = {name: random.random((side, side)) for name in "ab"}
    tables = {}
    for name, matrix in matrices.items():
        i, j = np.divmod(random.permutation(side * side), side)
        tables[name] = {"i": i, "j": j, "v": matrix[i, j]}

    def check(i: Array, j: Array, v: Array) -> None:
        np.testing.assert_array_equal(np.sort(i * side + j), np.arange(side * side))
        np.testing.assert_allclose(v, (matrices["a"] @ matrices["b"])[i, j], rtol=1e-12)

    peer = None
    if duckdb := optional("duckdb"):
        connection = duckdb.connect()
        for name, columns in tables.items():
            connection.register("arrays", columns)
            connection.execute(f"CREATE TABLE {name} AS SELECT * FROM arrays")
        peer = median_ms(
            lambda: connection.execute(QUERY).fetchnumpy(), lambda rows: check(*rows.values())
        )

    ours = [worker.table(name, "i BIGINT, j BIGINT, v DOUBLE", tables[name]) for name in tables]
    reply = worker.ask(do="sql", sql=QUERY, tables=ours, device="auto", reload=True)
    dtypes = ("int64", "int64", "float64")
    check(*(np.fromfile(f"{worker.out}{n}", dtype) for n, dtype in enumerate(dtypes)))
    name = f"B6 SQL join of two {side} × {side} tables, cold"
    row = Row(name, reply["total_ms"], "DuckDB", peer, 400, phases(reply))
    yield row.headed(f"Product of two {side} × {side} (i, j, v) tables")
