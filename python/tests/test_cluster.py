"""Queries on real worker processes give what they give in one process."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import namedtuple

import gemmdb
import numpy as np
import pyarrow as pa
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="workers are stopped by signals")

TOKEN = "a secret of these tests"
# Vectors hold whole numbers, so that sums are exact in any order.
TABLES = """
CREATE TABLE docs AS SELECT value AS id, value % 7 AS topic, 'n' || value % 50 AS name,
    CAST(round(9 * random_vector(16, value)) AS FLOAT[16]) AS v FROM range(20000);
DELETE FROM docs WHERE id % 100 = 99;
INSERT INTO docs VALUES (-1, NULL, NULL, NULL), (NULL, 3, 'none', zeros(16) + 1);
CREATE TABLE queries AS SELECT id, v FROM docs WHERE id BETWEEN 1 AND 4;
CREATE TABLE edges AS SELECT value * 7 % 300 AS src, value * 13 % 211 AS dst,
    1.0 * (value % 3) AS w FROM range(50000)"""
NEAREST = "SELECT id FROM docs ORDER BY l2_distance(v, zeros(16) + 1), id LIMIT 5"
ENDLESS = "SELECT count(*) FROM edges a, edges b, edges c WHERE a.src + b.src < c.w - a.dst"

Address = namedtuple("Address", "address")


class Worker:
    def __init__(self, folder, *options):
        command = [sys.executable, "-m", "gemmdb", "worker", *options]
        self.process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
        with self.process.stdout as out:
            self.address = out.readline().strip()

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEMMDB_CLUSTER_TOKEN", TOKEN)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def workers(folder):
    started = [Worker(folder) for _ in range(3)]
    yield started
    for worker in started:
        worker.kill()


@pytest.fixture
def start(folder):
    """Starts a worker of the test's own."""
    started = []
    yield lambda *options: started.append(Worker(folder, *options)) or started[-1]
    for worker in started:
        worker.kill()


@pytest.fixture(scope="module")
def alone(folder):
    with gemmdb.connect(folder / "db") as db:
        db.sql(TABLES)
        db.sql(f"COPY docs TO '{folder}/docs.parquet' OPTIONS ('format.max_row_group_size' 1000)")
        db.sql(
            f"COPY (SELECT * FROM edges) TO '{folder}/edges/' STORED AS PARQUET PARTITIONED BY (w)"
        )
        yield db


@pytest.fixture
def db(folder, alone, workers):
    with gemmdb.connect(folder / "db") as db:
        yield use(db, *workers)


def use(db, *workers):
    db.sql(f"SET compute.workers = '{', '.join(it.address for it in workers)}'")
    db.sql("SET compute.distribute_above = '0'")
    return db


def rows(db, sql, *arguments):
    return db.sql(sql, list(arguments)).to_arrow().to_pylist()


def tasks(db):
    return [count for (count,) in db.sql("SELECT tasks FROM system.workers").fetchall()]


def remote_calls(db, sql):
    """The kernel calls that workers have made for `sql`."""
    [(last,)] = db.sql("SELECT coalesce(max(id), 0) FROM system.decisions")
    rows(db, sql)
    return rows(db, "SELECT * FROM system.decisions WHERE id > $1 AND worker IS NOT NULL", last)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


# Each has the kernel that the workers must run, if any.
QUERIES = [
    (NEAREST, "topk"),
    (NEAREST + " OFFSET 3", "topk"),
    ("SELECT * FROM docs WHERE topic = 2 ORDER BY inner_product(v, v) DESC, id LIMIT 3", None),
    (
        "SELECT id FROM docs ORDER BY l2_distance(v, (SELECT v FROM queries WHERE id = 2)), id "
        "LIMIT 3",
        "topk",
    ),
    (
        "SELECT q.id, d.id AS near FROM queries q, docs d QUALIFY row_number() OVER "
        "(PARTITION BY q.id ORDER BY l2_distance(q.v, d.v), d.id) IN (2, 3) AND row_number() OVER "
        "(PARTITION BY q.id ORDER BY l2_distance(q.v, d.v), d.id) < 9 ORDER BY 1, 2",
        "topk",
    ),
    (
        "SELECT q.id, n.id AS near FROM queries q, LATERAL (SELECT id FROM docs d "
        "ORDER BY l2_distance(q.v, d.v), id LIMIT 2) n ORDER BY 1, 2",
        "topk",
    ),
    (
        "SELECT q.id, d.id AS near FROM queries q JOIN docs d ON l2_distance(q.v, d.v) < 7 "
        "ORDER BY 1, 2",
        "topk",
    ),
    (
        "SELECT q.id, arg_min(d.id, l2_distance(q.v, d.v)) FROM queries q, docs d "
        "GROUP BY 1 ORDER BY 1",
        "topk",
    ),
    ("SELECT topic, arg_max(name, id) FROM docs GROUP BY 1 ORDER BY 1", None),
    ("SELECT arrow_cast([id, topic], 'LargeList(Int64)') FROM docs WHERE topic > 4", None),
    ("SELECT id, relu(v - 3) * 2 FROM docs", "map"),
    ("SELECT id, upper(name) FROM docs WHERE topic > 4", None),
    ("SELECT topic, sum(v), vec_max(v), count(v) FROM docs GROUP BY 1 ORDER BY 1", "spmm"),
    ("SELECT topic, round(avg(v), 3) FROM docs GROUP BY 1 ORDER BY 1", "spmm"),
    ("SELECT round(covar_matrix(v), 6), round(pca(v, 2)['variance'], 6) FROM docs", None),
    ("SELECT round(lstsq(v, topic), 6) FROM docs", None),
    ("SELECT dst, sum(w * v) FROM edges JOIN docs ON id = src GROUP BY 1 ORDER BY 1", "spmm"),
    (
        "SELECT a.src, b.dst, sum(a.w * b.w) FROM edges a JOIN edges b ON a.dst = b.src "
        "WHERE a.src < 9 GROUP BY 1, 2 ORDER BY 1, 2",
        None,
    ),
    ("SELECT count(*), sum(id), avg(id), min(name), round(stddev(id), 6) FROM docs", None),
    ("SELECT count(*), sum(id), avg(v) FROM docs WHERE name = 'nobody'", None),
    ("SELECT name, median(id), count(DISTINCT topic) FROM docs GROUP BY 1 ORDER BY 1", None),
    ("SELECT DISTINCT topic FROM docs ORDER BY 1", None),
    ("SELECT id, sum(id) OVER (PARTITION BY name ORDER BY id) FROM docs ORDER BY 1", None),
    ("SELECT count(*), count(src) FROM docs LEFT JOIN edges ON id = src", None),
    ("SELECT count(*) FROM docs WHERE id NOT IN (SELECT src FROM edges LIMIT 300)", None),
    ("SELECT name, sum(v) FROM '{folder}/docs.parquet' GROUP BY 1 ORDER BY 1", None),
    (NEAREST.replace("docs", "'{folder}/docs.parquet'"), "topk"),
    ("SELECT w, sum(src) FROM '{folder}/edges' WHERE w <> '1' GROUP BY 1 ORDER BY 1", None),
]


@pytest.mark.parametrize(("sql", "kernel"), QUERIES)
def test_all_workers_share_a_query_and_its_answer_stays(db, alone, folder, sql, kernel):
    sql = sql.replace("{folder}", str(folder))
    assert db.sql(sql).to_arrow().schema == alone.sql(sql).to_arrow().schema
    assert rows(db, sql) == rows(alone, sql)
    assert all(tasks(db)), rows(db, f"EXPLAIN {sql}")
    if kernel:
        assert len({it["worker"] for it in remote_calls(db, sql) if it["op"] == kernel}) == 3


def test_parameters_and_frames_travel_with_each_run(db, alone):
    sql = """SELECT id FROM docs JOIN wanted USING (topic)
             ORDER BY l2_distance(v, $1), id LIMIT 3"""
    for topic in (1, 5):
        for handle in (db, alone):
            handle.register("wanted", pa.table({"topic": [topic]}))
        query = np.full(16, topic, "float32")
        assert rows(db, sql, query) == rows(alone, sql, query)
    assert tasks(db) == [2, 2, 2]


def test_workers_see_the_snapshot_of_the_handle(db, alone, folder, workers):
    total = "SELECT count(v) AS n, sum(id) AS ids FROM mine"
    db.sql("CREATE TABLE mine AS SELECT * FROM docs WHERE id >= 0")
    before = rows(alone, total)
    with use(gemmdb.connect(folder / "db"), *workers) as reader:
        reader.sql("BEGIN")
        assert rows(reader, total) == before
        db.sql("BEGIN; DELETE FROM mine WHERE id >= 10; INSERT INTO mine SELECT * FROM docs")
        assert rows(db, total)[0]["n"] == before[0]["n"] + 11
        db.sql("ROLLBACK")
        assert rows(db, total) == before
        db.sql("DELETE FROM mine WHERE id >= 10; CHECKPOINT")
        assert rows(db, total) == [{"n": 10, "ids": 45}]
        assert rows(reader, total) == before
        assert tasks(reader) == [2, 2, 2]


def test_a_database_that_is_made_anew_is_not_taken_for_the_old_one(folder, workers):
    for factor in (1, 2):
        shutil.rmtree(folder / "anew", ignore_errors=True)
        with use(gemmdb.connect(folder / "anew"), *workers) as db:
            db.sql(f"CREATE TABLE t AS SELECT {factor} * value AS n FROM range(200000)")
            assert rows(db, "SELECT max(n) AS n FROM t") == [{"n": factor * 199999}]


def test_an_index_keeps_its_recall(folder, workers):
    random = np.random.default_rng(0)
    points = random.normal(size=(40, 8))[random.integers(40, size=20000)]
    points = (points + 0.3 * random.normal(size=points.shape)).astype("float32")
    with use(gemmdb.connect(folder / "indexed"), *workers) as db:
        db.register("points", points)
        db.sql("CREATE TABLE t AS SELECT * FROM points")
        db.sql("CREATE INDEX ON t USING ivf (v) WITH (metric = 'l2')")
        sql = "SELECT id FROM t ORDER BY l2_distance(v, $1) FETCH {} FIRST 10 ROWS ONLY"
        found = 0
        for query in points[:20] + np.float32(0.1):
            approximate, exact = (rows(db, sql.format(it), query) for it in ("APPROX", ""))
            found += sum(it in exact for it in approximate)
        assert found >= 180
        calls = rows(db, "SELECT DISTINCT worker FROM system.decisions WHERE op = 'ivf'")
        assert {it["worker"] for it in calls} == {it.address for it in workers}


def test_explain_says_what_stays_and_why(db):
    def plan(sql):
        return "\n".join(it["plan"] for it in rows(db, f"EXPLAIN {sql}"))

    assert re.search(r"Gather: workers=3, split=rows of docs, each runs .*topk", plan(NEAREST))
    assert "NotDistributed: a table function runs" in plan("SELECT * FROM pagerank(edges)")
    assert "NotDistributed: an aggregate needs all its rows" in plan("SELECT median(id) FROM docs")
    db.sql("RESET compute.distribute_above")
    assert "NotDistributed: it reads too little" in plan(NEAREST)
    rows(db, NEAREST)
    assert tasks(db) == [0, 0, 0]


def test_a_repeat_uploads_nothing(db, use_device):
    use_device(db, "gpu")
    first, second = (remote_calls(db, NEAREST) for _ in range(2))
    assert [it["device"] for it in second] == ["gpu"] * 3
    assert all(it["bytes_uploaded"] > 300_000 for it in first)
    assert all(it["bytes_uploaded"] < 40_000 for it in second)


def test_two_workers_keep_a_table_that_is_larger_than_the_budget_of_each(folder, start, use_device):
    small = [start("--set", "compute.vram_budget=32MB") for _ in range(2)]
    with gemmdb.connect(folder / "large") as db:
        db.sql("CREATE TABLE t (v FLOAT[32])")
        for _ in range(4):
            db.sql("INSERT INTO t SELECT random_vector(32, value) FROM range(73728); CHECKPOINT")
        use_device(use(db, *small), "gpu")
        sql = "SELECT v FROM t ORDER BY l2_distance(v, zeros(32)) LIMIT 3"
        first, second = (remote_calls(db, sql) for _ in range(2))
        assert {it["device"] for it in second} == {"gpu"}
        assert sum(it["bytes_uploaded"] for it in first) > 37e6
        assert sum(it["bytes_uploaded"] for it in second) < 10_000


def test_traffic_is_counted(db):
    rows(db, "SELECT v * 2 FROM docs")
    [(sent, received)] = db.sql("SELECT sum(bytes_sent), sum(bytes_received) FROM system.workers")
    assert 0 < sent < 100_000
    assert 19800 * 64 < received < 2 * 19800 * 64


def test_rows_that_do_not_fit_the_memory_limit_wait_on_disk(folder, workers):
    with use(gemmdb.connect(), *workers) as db:
        db.sql("CREATE TABLE t AS SELECT value AS n FROM range(3000)")
        db.sql("SET compute.memory_limit = '4MB'")
        pairs = db.sql("SELECT a.n, b.n AS m FROM t a, t b WHERE b.n < 300").to_arrow()
        assert (pairs.num_rows, pairs["m"].to_numpy().sum()) == (900_000, 3000 * 299 * 150)
        assert tasks(db) == [1, 1, 1]


def test_a_missing_dead_or_stalled_worker_costs_a_retry(db, alone, workers, start):
    dead, stalled = start(), start()
    use(db, workers[0], dead, stalled, Address("127.0.0.1:1"))
    mapped = "SELECT id, v + 1 FROM docs"
    assert rows(db, NEAREST) == rows(alone, NEAREST)
    dead.kill()
    os.kill(stalled.process.pid, signal.SIGSTOP)
    assert rows(db, mapped) == rows(alone, mapped)
    os.kill(stalled.process.pid, signal.SIGCONT)
    start("--listen", dead.address)
    wait_for(lambda: len({it["worker"] for it in remote_calls(db, NEAREST)}) == 3)
    statuses = [it["status"] for it in rows(db, "SELECT status FROM system.workers")]
    assert statuses[:3] == ["ready"] * 3 and "refused" in statuses[3]


def test_a_worker_that_dies_amid_its_answer_gives_no_row_twice(db, workers, start):
    def is_killed_in_time():
        victim, answered = start(), threading.Event()
        use(db, workers[0], victim)
        watcher = use(gemmdb.connect(), victim)

        def kill_when_busy():
            running = "SELECT running_tasks AS n FROM system.workers"
            wait_for(lambda: answered.is_set() or rows(watcher, running)[0]["n"])
            victim.kill()

        killer = threading.Thread(target=kill_when_busy)
        killer.start()
        pairs = db.sql("SELECT src FROM edges, range(300) WHERE (src + value) % 10 = 0").to_arrow()
        answered.set()
        killer.join()
        assert pairs.num_rows == 1_500_000
        return tasks(db)[-1] == 0

    # An optimised build may answer before the kill.
    assert any(is_killed_in_time() for _ in range(20))


def test_with_no_worker_left_the_error_names_each(db):
    use(db, Address("127.0.0.1:1"), Address("localhost:2"))
    with pytest.raises(gemmdb.Error, match=r"no worker answers: .*:\d \(.*refused.*:\d \("):
        rows(db, NEAREST)


def test_an_error_of_the_query_is_not_retried(db):
    with pytest.raises(gemmdb.Error, match=r"worker 127\.0\.0\.1:\d+: .*by zero"):
        rows(db, "SELECT sum(7 / (id - 5)) FROM docs")


def test_cancelling_reaches_the_workers(db, workers):
    watcher = use(gemmdb.connect(), *workers)

    def running():
        return rows(watcher, "SELECT sum(running_tasks) AS n FROM system.workers")[0]["n"]

    def interrupt_when_busy():
        try:
            wait_for(lambda: running() == 3)
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_when_busy).start()
    with pytest.raises(KeyboardInterrupt):
        rows(db, ENDLESS)
    wait_for(lambda: running() == 0)
    assert len(rows(db, NEAREST)) == 5
