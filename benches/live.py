"""Small changes to a large table with a key, on disk beside DuckDB. Run it as `python live.py`."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gemmdb
import numpy as np
import pyarrow
import report
from harness import Array, Row, median_ms, optional

WIDTH = 384
LOAD_ROWS = 100_000
UPSERT = "INSERT INTO docs SELECT * FROM fresh ON CONFLICT (id) DO UPDATE SET v = excluded.v"
SEARCH = "SELECT id FROM docs ORDER BY cosine_distance(v, $1) LIMIT 10"


class Store:
    """A table of `rows` vectors, whose keys are in random order, in either database."""

    def __init__(self, database: Any, rows: int) -> None:
        self.database, self.rows, self.random = database, rows, np.random.default_rng(0)
        self.run(f"CREATE TABLE docs (id BIGINT PRIMARY KEY, n BIGINT, v FLOAT[{WIDTH}])")
        self.run("CREATE TABLE log (id BIGINT, v FLOAT[8])")
        for ids in np.array_split(self.random.permutation(rows), -(-rows // LOAD_ROWS)):
            self.offer(ids)
            self.run("INSERT INTO docs SELECT * FROM fresh")
        self.run("CHECKPOINT")
        self.unused = iter(self.random.permutation(rows).tolist())

    def run(self, sql: str, *parameters: object) -> Any:
        if isinstance(self.database, gemmdb.Database):
            return self.database.sql(sql, parameters).fetchall()
        return self.database.execute(sql, parameters).fetchall()

    def offer(self, ids: Array) -> Array:
        """Registers new vectors for `ids` as the table `fresh`."""
        values = self.random.random((len(ids), WIDTH), dtype="float32") - 0.5
        vectors = pyarrow.FixedSizeListArray.from_arrays(values.ravel(), WIDTH)
        self.database.register("fresh", pyarrow.table({"id": ids, "n": ids, "v": vectors}))
        return values

    def one_row_ms(self, sql: str, expected: Callable[[int], object], runs: int) -> float:
        """The median time of `sql`, each time for another key."""
        times = []
        for _ in range(runs):
            key, started = next(self.unused), time.perf_counter()
            rows = self.run(sql, key)
            times.append(time.perf_counter() - started)
            if rows != [(expected(key),)]:
                raise AssertionError(f"wrong answer: {sql} gave {rows} for {key}")
        return 1e3 * statistics.median(times)

    def upsert_ms(self, count: int) -> float:
        """One key in ten is new."""
        ids = self.random.choice(self.rows * 10 // 9, count, replace=False)
        values, started = self.offer(ids), time.perf_counter()
        self.run(UPSERT)
        elapsed = time.perf_counter() - started
        if self.run("SELECT v[1] FROM docs WHERE id = $1", int(ids[0])) != [(values[0, 0],)]:
            raise AssertionError("wrong answer: an upserted row lacks its vector")
        return 1e3 * elapsed

    def times(self, runs: int) -> dict[str, float]:
        statements: dict[str, tuple[str, Callable[[int], object]]] = {
            "One durable commit": ("INSERT INTO log VALUES ($1, [1, 2, 3, 4, 5, 6, 7, 8])", _one),
            "Lookup by key": ("SELECT n FROM docs WHERE id = $1", lambda key: key),
            "UPDATE of one row": ("UPDATE docs SET n = n + 1 WHERE id = $1", _one),
            "DELETE of one row": ("DELETE FROM docs WHERE id = $1", _one),
        }
        times = {name: self.one_row_ms(*it, runs) for name, it in statements.items()}
        count = min(10_000, self.rows // 10)
        upserts = statistics.median(self.upsert_ms(count) for _ in range(3))
        return times | {f"Upsert of {count:,} rows": upserts}


def _one(_: int) -> int:
    return 1


def churn(store: Store, folder: Path) -> Iterator[Row]:
    """Upserts a tenth as many rows as there are, in a hundred statements."""
    [(query,)] = store.run("SELECT v FROM docs LIMIT 1")

    def search_ms() -> float:
        plain = "SET compute.lowering = false; " + SEARCH
        expected = store.run(plain, vector := np.array(query, "float32"))
        store.run("RESET compute.lowering")
        return median_ms(
            lambda: store.run(SEARCH, vector), lambda it: np.testing.assert_equal(it, expected)
        )

    first_ms = search_ms()
    for _ in range(100):
        store.upsert_ms(max(1, store.rows // 1000))
    [(rows,)] = store.run("SELECT count(*) FROM docs")
    size = sum(it.stat().st_size for it in folder.rglob("*")) / (rows * (16 + 4 * WIDTH))
    name, note = f"Search after {store.rows // 10:,} upserts", f"folder {size:.2f} × its live data"
    yield Row(name, search_ms(), "gemmdb before them", first_ms, 1 / 1.3, note)


def measure(rows: int, runs: int, duckdb: Any) -> Iterator[Row]:
    theirs: dict[str, float] = {}
    if duckdb:
        with tempfile.TemporaryDirectory() as folder, duckdb.connect(f"{folder}/db") as database:
            theirs = Store(database, rows).times(runs)
    with tempfile.TemporaryDirectory() as folder, gemmdb.connect(folder) as database:
        store = Store(database, rows)
        yield from churn(store, Path(folder))
        for name, ms in store.times(runs).items():
            yield Row(name, ms, "DuckDB", theirs.get(name), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="at least 1,000")
    parser.add_argument("--runs", type=int, default=200, help="of each statement for one row")
    parser.add_argument("--no-peer", action="store_true", help="leave DuckDB out")
    arguments = parser.parse_args()
    if arguments.rows < max(1000, 4 * arguments.runs) or arguments.runs < 1:
        parser.error("--rows must be at least 1,000, and four times --runs")
    print(report.table_head(f"{arguments.rows:,} rows of {WIDTH} floats."))
    duckdb = None if arguments.no_peer else optional("duckdb")
    for row in measure(arguments.rows, arguments.runs, duckdb):
        print(report.table_line(row), flush=True)


if __name__ == "__main__":
    main()
