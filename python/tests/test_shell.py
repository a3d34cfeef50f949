"""The command that the package installs, on a terminal."""

import sys

import pexpect
import pytest

PROMPT = "gemmdb> "


@pytest.fixture
def start():
    shells = []

    def start(*arguments):
        command = ["-m", "gemmdb", *arguments]
        shell = pexpect.spawn(sys.executable, command, encoding="utf-8", dimensions=(50, 200))
        shells.append(shell)
        shell.delaybeforesend = None
        shell.expect_exact(PROMPT)
        return shell

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERM", "xterm")
        yield start
    for shell in shells:
        shell.close(force=True)


def answers(shell, keys, *expected):
    shell.send(keys)
    for text in (*expected, PROMPT):
        shell.expect_exact(text)


def leave(shell):
    shell.sendeof()
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0


def test_statements_span_lines_and_errors_keep_the_shell(start):
    shell = start()
    answers(shell, "SELECT 'a;\rb' AS s,\r  6 * 7 AS n;\r", "| 42 |")
    answers(shell, "SELECT nrom([1]);\r", "did you mean norm?", "line 1: SELECT nrom", "^^^^")
    answers(shell, ".timer on\rSELECT zeros(384) FROM range(99);\r", "…] (384)", "40 of 99", " ms")
    leave(shell)


def test_tab_completes_tables_columns_and_functions(start):
    shell = start()
    answers(shell, "CREATE TABLE penguins AS SELECT [3, 4] AS flippers; SELECT 2 + 2;\r", "| 4")
    answers(shell, "sel\t inner_p\t(p.flip\t, [1, 1]) AS n FROM peng\t p;\r", "| 7.0 |")


def test_history_outlives_the_shell(start):
    shell = start()
    answers(shell, "SELECT 111\r * 3;\r", "333")
    leave(shell)
    answers(start(), "\x1b[A\r", "333")


def test_long_work_shows_progress_and_ctrl_c_stops_it(start):
    shell = start()
    answers(shell, "CREATE TABLE t AS VALUES (1, [1], 0), (2, [2], 1); SELECT 2 + 2;\r", "| 4")
    training = "SELECT * FROM train_gcn((SELECT 1, 2), t, epochs => 1000000000);\r"
    endless = "SELECT sum(value) FROM range(1000000000000000);\r"
    for sql, progress in ((endless, "░░"), (training, "of 1000000000, loss")):
        shell.send(sql)
        shell.expect_exact(progress)
        answers(shell, "\x03", "error: interrupted")
    answers(shell, "SELECT 'never sent\x03")
    answers(shell, "SELECT count(*) * 50 FROM t;\r", "| 100")
    leave(shell)


def test_python_shows_progress_on_a_terminal():
    program = """
import gemmdb
db = gemmdb.connect()
db.sql("CREATE TABLE w AS SELECT 3::DOUBLE AS x")
for sql in (
    "TRAIN w.x MINIMIZE (SELECT x * x FROM w) WITH (steps = 1000000)",
    "SELECT * FROM betweenness((SELECT value, (value + 1) % 200000 AS dst FROM range(200000)))",
):
    try:
        list(db.sql(sql))
    except KeyboardInterrupt:
        print("x is", *next(iter(db.sql("FROM w"))))
"""
    with pexpect.spawn(sys.executable, ["-c", program], encoding="utf-8") as python:
        for progress in ("of 1000000, loss", "%"):
            python.expect_exact(progress)
            python.sendintr()
            python.expect_exact("x is 3.0")


def test_a_table_fits_the_terminal_and_rows_can_stand_upright(start):
    shell = start()
    shell.setwinsize(50, 60)
    columns = ", ".join(f"{n} AS column_{n}" for n in range(20))
    for sql, remark in [("repeat('x', 99) AS s, 1 AS n", "x… |"), (columns, "4 of 20 columns")]:
        shell.send(f"SELECT {sql};\r")
        shell.expect(r"(?s)\+-.*?gemmdb> ")
        assert remark in shell.after
        assert max(len(it) for it in shell.after.splitlines() if it.startswith("|")) <= 60
    answers(shell, ".format vertical\r")
    answers(shell, "SELECT 1 AS a, 2 AS bcd;\r", "-- row 1", "a   | 1", "bcd | 2")
    leave(shell)


def test_paths_are_completed_and_files_are_read(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data" / "it's.csv").write_text("n\n41\n")
    (tmp_path / "setup.sql").write_text("CREATE TABLE t AS SELECT 6 * 7;\nFROM t;\n")
    (tmp_path / "loop.sql").write_text(".read loop.sql\n")
    shell = start()
    answers(shell, "SELECT n + 2 FROM 'my\t\t;\r", "| 43 ")
    answers(shell, ".read set\t\r", "| 42 ")
    answers(shell, ".read loop.sql\r", "in loop.sql: files read one another")
    leave(shell)
