import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gemmdb
import numpy as np
import pytest

ENDLESS = "SELECT sum(value) AS a FROM range(1000000000000000)"


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_folder_keeps_commits_and_is_free_after_close(tmp_path):
    with gemmdb.connect(tmp_path / "db") as db:
        db.sql("CREATE TABLE t AS SELECT 1 AS a; BEGIN; INSERT INTO t VALUES (2)")
        result = db.sql("SELECT * FROM t")
        assert db.cursor().sql("SELECT * FROM t").fetchall() == [(1,)]
    with pytest.raises(gemmdb.Error, match="closed"):
        db.sql("SELECT 1")
    assert gemmdb.connect(tmp_path / "db").sql("SELECT * FROM t").fetchall() == [(1,)]
    assert result.fetchall() == [(1,), (2,)]


def test_an_error_shows_its_place(db):
    with pytest.raises(gemmdb.SqlError, match=r"mean gemm\?\nline 2: gem\(1\)\n {8}\^\^\^$"):
        db.sql("SELECT\ngem(1)")
    with pytest.raises(gemmdb.SqlError, match="zero"):
        db.sql("SELECT 1 / value FROM range(2)")
    with pytest.raises(TypeError, match="must be a list"):
        db.sql("SELECT $1", np.ones(1))


@pytest.mark.parametrize(
    "sql",
    [
        ENDLESS,
        f"SET datafusion.execution.target_partitions = 1; {ENDLESS}",
        f"INSERT INTO t {ENDLESS}",
        """WITH n AS (VALUES (1, [1], 0), (2, [2], 1))
           SELECT * FROM train_gcn((SELECT 1, 2), n, epochs => 1000000000)""",
    ],
)
def test_ctrl_c_stops_a_statement_and_keeps_the_transaction(db, sql):
    db.sql("BEGIN; CREATE TABLE t AS SELECT 1 AS a")
    # The timer's thread can only send the signal if the call has let go of the interpreter.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        db.sql(sql)
    assert db.sql("INSERT INTO t VALUES (2); COMMIT; SELECT * FROM t").fetchall() == [(1,), (2,)]


def test_threads_share_a_handle(db):
    db.sql("CREATE TABLE t (id BIGINT, v DOUBLE[2])")

    def work(number):
        db.register(f"own{number}", np.full((3, 2), float(number)))
        db.append("t", np.ones((5, 2)))
        return db.sql(f"SELECT sum(v) FROM own{number}").fetchall()[0][0][0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(24))) == list(range(0, 72, 3))
    assert db.sql("SELECT count(DISTINCT id) FROM t").fetchall() == [(120,)]


def test_a_fork_is_told_to_connect_again():
    code = """
import os, warnings, gemmdb
warnings.simplefilter("ignore", DeprecationWarning)
db = gemmdb.connect()
db.sql("SELECT 1"), gemmdb.gemm([1], [1])
if os.fork() == 0:
    try:
        db.sql("SELECT 1")
    except gemmdb.Error as error:
        print(error, gemmdb.gemm([2], [3]))
else:
    os.wait()
"""
    assert python(code, timeout=60).endswith("connect again in the child 6.0\n")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_closing_leaves_the_gpus_driver_loaded_for_the_threads_that_used_it(db, use_device):
    use_device(db, "gpu")
    code = """
import gemmdb, time
for _ in range(2):
    with gemmdb.connect() as db:
        db.sql("SET compute.device = 'gpu'; SELECT gemm($1, $1)", [[[1.0, 2.0], [3.0, 4.0]]])
        print(*db.sql("SELECT device FROM system.decisions").fetchall()[0])
    time.sleep(0.5)
print("libvulkan" in open("/proc/self/maps").read())
"""
    assert python(code, timeout=60).split() == ["gpu", "gpu", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_closing_frees_the_threads_though_results_are_kept():
    code = """
import gemmdb, os, time
def threads():
    return len(os.listdir("/proc/self/task"))
before, results = threads(), []
for _ in range(5):
    with gemmdb.connect() as db:
        db.sql("SET compute.device = 'cpu'")
        db.sql("CREATE TABLE n AS SELECT value AS id, random_vector(4, value) AS x FROM range(9)")
        db.sql("CREATE TABLE e AS SELECT value AS src, value % 3 AS dst FROM range(9)")
        results.append(db.sql("SELECT dst, sum(relu(n.x)) FROM e JOIN n ON id = src GROUP BY dst"))
while threads() > before:
    time.sleep(0.01)
print(len(results[0].fetchall()))
"""
    assert python(code, timeout=60) == "3\n"


@pytest.mark.parametrize("condition", ["true", "value < 9000000"])
def test_python_exits_while_pyarrow_reads_ahead(condition):
    code = f"""
import gemmdb, pyarrow.dataset
result = gemmdb.connect().sql("SELECT value FROM range(1000000000000) WHERE {condition}")
print(pyarrow.dataset.Scanner.from_batches(result).head(8900000).num_rows)
"""
    assert python(code, timeout=60) == "8900000\n"


def test_plain_sql_imports_no_array_library():
    code = "import sys, gemmdb; repr(gemmdb.connect().sql('SELECT $1', [1])); print(*sys.modules)"
    assert not {"numpy", "pyarrow"} & set(python(code).split())
