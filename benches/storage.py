"""Loading, opening and committing, on disk beside DuckDB."""

import shutil
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from harness import Row, Worker, median_ms, optional

WIDTH = 384
LOADS = 3
SUMS = "SELECT count(*), sum(id), sum(v[1]) FROM items"


def check_sums(row: Sequence[Any], first_values: Any) -> None:
    rows = len(first_values)
    expected = [rows, rows * (rows - 1) / 2, first_values.sum(dtype="float64")]
    np.testing.assert_allclose([float(cell) for cell in row], expected, rtol=1e-9)


def write_parquet(path: Path, rows: int, group_rows: int) -> Any:
    """Writes random vectors, and returns the first value of each."""
    pyarrow, parquet = optional("pyarrow"), optional("pyarrow.parquet")
    values = np.random.default_rng(0).random((rows, WIDTH), dtype="float32")
    vectors = pyarrow.FixedSizeListArray.from_arrays(values.ravel(), WIDTH)
    table = pyarrow.table({"id": np.arange(rows), "v": vectors})
    parquet.write_table(table, path, row_group_size=group_rows)
    return values[:, 0].copy()


def our_load(worker: Worker, database: Path, sql: str) -> tuple[float, int]:
    """The time of a load in a new process, and the most heap that it was seen to hold."""
    shutil.rmtree(database, ignore_errors=True)
    fresh, done, heap = Worker(worker.binary, worker.folder), threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.002):
            heap.append(fresh.memory_bytes("RssAnon") or 0)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        return fresh.ask(do="write", path=str(database), sql=sql)["total_ms"], max(heap)
    finally:
        done.set()
        watcher.join()
        fresh.close()


def duckdb_write_ms(database: Path, statements: Sequence[str]) -> float:
    database.unlink(missing_ok=True)
    started = time.perf_counter()
    with optional("duckdb").connect(str(database)) as connection:
        for statement in statements:
            connection.execute(statement)
    return (time.perf_counter() - started) * 1e3


def load(worker: Worker, shrink: int) -> Iterator[Row]:
    rows, duckdb = 1_000_000 // shrink**2, optional("duckdb")
    if optional("pyarrow") is None:
        raise SystemExit("the load benchmark needs pyarrow to write its input")
    source, ours, theirs = (worker.folder / name for name in ("in.parquet", "ours", "theirs"))
    quoted = str(source).replace("'", "''")
    sql = f"CREATE TABLE items AS SELECT * FROM '{quoted}'"
    # The default sizes of DuckDB's writer and of pyarrow's.
    for label, group_rows in (("groups of 122,880 rows", 122_880), ("one row group", rows)):
        first_values = write_parquet(source, rows, group_rows)
        times, heaps = zip(*(our_load(worker, ours, sql) for _ in range(LOADS)), strict=True)
        check_sums(worker.ask(do="scan", path=str(ours), sql=SUMS)["row"], first_values)
        peer = None
        if duckdb:
            peer = statistics.median(duckdb_write_ms(theirs, [sql]) for _ in range(LOADS))
            with duckdb.connect(str(theirs)) as connection:
                check_sums(connection.execute(SUMS).fetchone(), first_values)
        name, heap = f"Load {rows:,} × {WIDTH} from Parquet, {label}", max(heaps) / 1e6
        yield Row(name, statistics.median(times), "DuckDB", peer, 1, f"peak heap {heap:.0f} MB")

    peer = duckdb and median_ms(lambda: duckdb.connect(str(theirs)).close(), lambda _: None)
    yield Row(
        "Open that database", worker.ask(do="open", path=str(ours))["total_ms"], "DuckDB", peer
    )
    shutil.rmtree(ours)
    source.unlink()
    theirs.unlink(missing_ok=True)


def commits(worker: Worker, shrink: int) -> Iterator[Row]:
    rows, duckdb = 10_000 // shrink, optional("duckdb")
    values = np.random.default_rng(0).integers(1000, size=(rows, 8))
    create = "CREATE TABLE items (id BIGINT, v FLOAT[8])"
    tuples = [f"({number}, {vector.tolist()})" for number, vector in enumerate(values)]
    singly = [create, *(f"INSERT INTO items VALUES {row}" for row in tuples)]
    at_once = [create, f"INSERT INTO items VALUES {', '.join(tuples)}"]

    def write_and_scan(name: str, statements: list[str]) -> tuple[float, float]:
        path = str(worker.folder / name)
        written = worker.ask(do="write", path=path, sql=";".join(statements))
        scanned = worker.ask(do="scan", path=path, sql=SUMS)
        check_sums(scanned["row"], values[:, 0])
        return written["total_ms"], scanned["total_ms"]

    write_ms, scan_ms = write_and_scan("singly", singly)
    peer = duckdb and duckdb_write_ms(worker.folder / "singly.duckdb", singly) / rows
    yield Row(f"One of {rows:,} single-row commits", write_ms / rows, "DuckDB", peer)
    bulk_ms = write_and_scan("at_once", at_once)[1]
    yield Row("Scan after those commits", scan_ms, "gemmdb after one bulk load", bulk_ms, 0.667)
