"""What the command and the Python package add to the time of a query."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from harness import Array, Row, Worker, median_ms, optional

Columns = dict[str, Array]


@contextmanager
def loaded(worker: Worker, tables: dict[str, Columns]) -> Iterator[Any]:
    """A database of `tables` with the GPU open, or None without the package."""
    if (gemmdb := optional("gemmdb")) is None:
        yield None
        return
    with gemmdb.connect() as db:
        if worker.gpu:
            db.sql("SET compute.device = 'gpu'; RESET compute.device")
        for name, columns in tables.items():
            db.register("arrays", columns)
            db.sql(f"CREATE TABLE {name} AS SELECT * FROM arrays LIMIT 0")
            db.append(name, columns)
        yield db


def from_python(
    worker: Worker,
    from_rust: Row,
    tables: dict[str, Columns],
    query: tuple[str, list[Array]],
    check: Callable[[Columns], None],
) -> Iterator[Row]:
    """The same warm query, from its text to NumPy arrays. It may take 20% and 0.2 ms longer."""
    with loaded(worker, tables) as db:
        if db is None or from_rust.ours_ms is None:
            return
        ms = median_ms(lambda: db.sql(*query).to_numpy(), check)
    rust = from_rust.ours_ms
    name = f"{from_rust.workload}, from Python"
    yield Row(name, ms, "gemmdb from Rust", rust, rust / (1.2 * rust + 0.2))


def startup(worker: Worker, shrink: int) -> Iterator[Row]:
    def run_ms(*command: Any) -> float:
        def check(printed: bytes) -> None:
            if b"1" not in printed:
                raise AssertionError(f"wrong answer: {printed!r}")

        return median_ms(lambda: subprocess.check_output(command), check)

    script = "import duckdb; print(duckdb.sql('SELECT 1').fetchall())"
    peer = run_ms(sys.executable, "-c", script) if optional("duckdb") else None
    ours = run_ms(worker.binary.with_name("gemmdb"), "--format", "csv", "-c", "SELECT 1 AS one")
    yield Row("A process for `gemmdb -c 'SELECT 1'`", ours, "DuckDB from Python", peer, 1)
