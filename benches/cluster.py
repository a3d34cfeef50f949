"""Times queries on one worker and on several, each held to cores of its own. Linux only."""

import argparse
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from harness import optional

WIDTH = 384
NEAREST = "SELECT id FROM docs ORDER BY l2_distance(v, $1), id LIMIT 10"
QUERIES = {
    "Top 10 of one query": NEAREST,
    "Top 10 of 100 queries": """SELECT q.id, d.id FROM queries q, docs d QUALIFY row_number()
        OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v), d.id) <= 10 ORDER BY 1, 2""",
    "`covar_matrix`": "SELECT covar_matrix(v) FROM docs",
    "`avg` by group": "SELECT avg(v) FROM docs GROUP BY topic ORDER BY topic",
}


@contextmanager
def worker(folder: str, cores: list[int], settings: list[str]) -> Iterator[str]:
    """Gives its address."""
    options = [f"--set=compute.{it}" for it in (f"threads={len(cores)}", *settings)]
    pinned = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", "gemmdb"]
    with subprocess.Popen([*pinned, "worker", *options], cwd=folder, stdout=subprocess.PIPE) as it:
        try:
            assert it.stdout
            yield it.stdout.readline().decode().strip()
        finally:
            it.kill()


def run(db: Any, sql: str) -> Any:
    arguments = [np.full(WIDTH, 0.5, "float32")] if "$1" in sql else []
    return db.sql(sql, arguments).to_arrow()


def measure(db: Any, sql: str, seconds: float) -> tuple[float, list[float]]:
    """The median in ms, and for each task the bytes to it, from it, and up to its GPU."""
    run(db, sql)
    totals = "SELECT sum(tasks), sum(bytes_sent), sum(bytes_received) FROM system.workers"
    before = np.array(db.sql(totals).fetchall()[0], float)
    [(last,)] = db.sql("SELECT coalesce(max(id), 0) FROM system.decisions")
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        started = time.perf_counter()
        run(db, sql)
        times.append(time.perf_counter() - started)
    tasks, sent, received = np.array(db.sql(totals).fetchall()[0], float) - before
    assert tasks != 0, "no worker took part"
    [(uploaded,)] = db.sql("SELECT sum(bytes_uploaded) FROM system.decisions WHERE id > $1", [last])
    return 1e3 * statistics.median(times), [it / tasks for it in (sent, received, uploaded or 0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 4], help="the counts to time")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--vram-budget", default="auto", help="of each worker")
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    arguments = parser.parse_args()
    os.environ["GEMMDB_CLUSTER_TOKEN"] = secrets.token_hex()
    cores, most = sorted(os.sched_getaffinity(0)), max(arguments.workers)
    each = max(1, len(cores) // most)
    settings = [f"device={arguments.device}", f"vram_budget={arguments.vram_budget}"]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        db = stack.enter_context(optional("gemmdb").connect(f"{folder}/db"))
        db.sql(f"""SET compute.device = 'cpu';
            CREATE TABLE docs AS SELECT value AS id, value % 100 AS topic,
                random_vector({WIDTH}, value) AS v FROM range({arguments.rows});
            CREATE TABLE queries AS SELECT value AS id, random_vector({WIDTH}, -value) AS v
                FROM range(1, 101)""")
        expected = {sql: run(db, sql) for sql in QUERIES.values()}
        db.sql("SET compute.device = 'auto'; SET compute.distribute_above = '0'")
        shares = [cores[at * each % len(cores) :][:each] for at in range(most)]
        addresses = [stack.enter_context(worker(folder, it, settings)) for it in shares]
        print(
            f"{arguments.rows:,} × {WIDTH}; {each} cores for each worker; {', '.join(settings)}\n"
        )
        counts = "".join(f" {it}, ms |" for it in arguments.workers)
        print(f"| Query |{counts} Ratio | Bytes to a worker | From it | To its GPU |")
        print("|---|" + "--:|" * (len(arguments.workers) + 4))
        for name, sql in QUERIES.items():
            times = []
            for count in arguments.workers:
                db.sql(f"SET compute.workers = '{','.join(addresses[:count])}'")
                found, wanted = (it.column(-1).to_pylist() for it in (run(db, sql), expected[sql]))
                np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-5)
                milliseconds, traffic = measure(db, sql, arguments.seconds)
                times.append(milliseconds)
            cells = [*(f"{it:,.1f}" for it in times), f"{times[0] / times[-1]:.2f}"]
            print(
                "|", " | ".join([name, *cells, *(f"{it:,.0f}" for it in traffic)]), "|", flush=True
            )


if __name__ == "__main__":
    main()
