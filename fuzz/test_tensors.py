import math
from dataclasses import replace

import gemmdb
import pytest

from fuzz.outcomes import Cause, Failure, same_rows
from fuzz.tensors import summary
from fuzz.tensors.campaign import Finding, fewer_rows
from fuzz.tensors.cases import generate
from fuzz.tensors.compare import by_score, unmatched
from fuzz.tensors.composer import Query, Statement
from fuzz.tensors.engine import Answer, Mode, Request, Server
from fuzz.tensors.judge import FAULTS, Judge, Judgement, Reach, Verdict

CPU = (Mode.CPU,)
ONE, TWO = Answer(("int64",), [(1,)]), Answer(("int64",), [(2,)])
OVERFLOW, PANIC = Failure(Cause.ARITHMETIC, "why"), Failure(Cause.INTERNAL, "why")


@pytest.fixture(scope="module")
def server():
    return Server()


def case_of(sql, *errors):
    """Over a table of 20 documents or more."""
    cases = (generate(0, index) for index in range(0, 10_000, 37))
    case = next(it for it in cases if it.tables[0].name == "docs" and len(it.tables[0].rows) >= 20)
    return replace(case, tables=case.tables[:1], query=Query(Statement(sql), errors))


def agree(expected, found, *errors, is_ordered=False):
    return unmatched(Query(Statement(""), errors, is_ordered), expected, found) == ([], [])


def test_only_a_column_with_a_bound_may_differ_and_only_within_it():
    assert agree([(1, [0.5, math.nan])], [(1, [0.5001, math.nan])], 0, 1e-4)
    assert not agree([(1, [0.5, 1.0])], [(1, [0.5, 1.001])], 0, 1e-4)
    assert not agree([(0.5,)], [(math.nextafter(0.5, 1),)], 0)
    for a, b in [(math.nan, None), (math.inf, math.nan), (math.inf, 1e300), (2**60, 2**60 + 1)]:
        assert not agree([(a,)], [(b,)], 1e6)


def test_rows_are_a_bag_unless_they_are_ordered():
    assert agree([(1.0,), (2.0,)], [(2.0,), (1.0,)], 1e-9)
    assert not agree([(1.0,), (2.0,)], [(2.0,), (1.0,)], 1e-9, is_ordered=True)
    assert not agree([(1.0,), (1.0,), (2.0,)], [(1.0,), (2.0,), (2.0,)], 1e-9)


def test_only_a_tied_candidate_may_stand_in_for_a_row():
    candidates = [(1, 10, 0.5), (1, 11, 0.5), (1, 12, 0.5), (1, 13, 0.75), (2, 14, 0.5)]

    def stand_in(*ids):
        answers = ([(1, 10), (1, 11)], [(1, id) for id in ids])
        return agree(*(by_score(it, candidates) for it in answers), 0, 0)

    assert stand_in(12, 10)
    assert not any(stand_in(10, other) for other in (10, 13, 14, None))


@pytest.mark.parametrize(
    ("plain", "cpu", "gpu", "verdict"),
    [
        (ONE, ONE, ONE, Verdict.SAME),
        (ONE, TWO, ONE, Verdict.DIFFERS),
        (ONE, ONE, TWO, Verdict.DIFFERS),
        (ONE, ONE, replace(ONE, types=("int32",)), Verdict.DIFFERS),
        (ONE, ONE, OVERFLOW, Verdict.FAILS),
        (OVERFLOW, ONE, ONE, Verdict.PLAIN_FAILS),
        (OVERFLOW, OVERFLOW, OVERFLOW, Verdict.BOTH_FAIL),
        (OVERFLOW, OVERFLOW, PANIC, Verdict.BROKE),
        (PANIC, ONE, ONE, Verdict.BROKE),
    ],
)
def test_verdicts(plain, cpu, gpu, verdict):
    answers = {Mode.PLAIN: plain, Mode.CPU: cpu, Mode.GPU: gpu}
    judge = Judge(lambda it: OVERFLOW if "EXPLAIN" in it.statement.sql else answers[it.mode])
    assert judge(case_of("SELECT 1", 0), (Mode.CPU, Mode.GPU))[0].verdict is verdict


def test_a_seed_and_an_index_determine_a_case():
    script = generate(5, 700).script()
    assert generate(6, 700).script() != script
    assert generate(5, 700).script() == script


def test_answers_do_not_depend_on_the_order_of_rows(server):
    def run(request):
        if request.mode is not Mode.PLAIN:
            tables = tuple(replace(it, rows=it.rows[::-1]) for it in request.tables)
            request = replace(request, tables=tables)
        return server(request)

    verdicts = [Judge(run)(generate(1, index), CPU)[0].verdict for index in range(20)]
    assert Verdict.SAME in verdicts and not set(FAULTS) & set(verdicts)


def test_a_planted_wrong_answer_is_found_and_shrunk(server):
    def run(request):
        sql = request.statement.sql.replace("l2_distance", "l1_distance")
        faulty = replace(request, statement=replace(request.statement, sql=sql))
        return server(request if request.mode is Mode.PLAIN else faulty)

    def differs(case):
        return Judge(run)(case, CPU)[0].verdict is Verdict.DIFFERS

    cases = filter(None, (generate(1, index, ["search"]) for index in range(1000)))
    short = (it for it in cases if len(it.query.statement.sql) < 200)
    found = next(filter(differs, short))
    small = fewer_rows(found, differs)
    assert differs(small)
    assert sum(len(it.rows) for it in small.tables) < sum(len(it.rows) for it in found.tables) / 2


def test_a_script_with_parameters_gives_the_same_rows(server):
    cases = filter(None, (generate(1, index, ["map"]) for index in range(1000)))
    for case in (it for it in cases if it.query.statement.parameters):
        answer = server(Request(Mode.CPU, case.settings, case.tables, case.query.statement))
        if isinstance(answer, Answer) and answer.rows and not any(case.query.errors):
            break
    with gemmdb.connect() as database:
        assert same_rows(database.sql("; ".join(case.script())).fetchall(), answer.rows, False)


def test_a_kernel_counts_only_if_one_ran(server):
    search = (
        "SELECT a.id FROM docs a ORDER BY l2_distance(x, (SELECT max(x) FROM docs)), id LIMIT 3"
    )
    for sql, has_kernel in ((search, True), ("SELECT id FROM docs", False)):
        assert Judge(server)(case_of(sql, 0), CPU)[1].has_kernel is has_kernel


def test_a_run_fails_if_the_gpu_or_the_kernels_were_not_used():
    def complaints(has_kernel, is_on_gpu):
        reach = Reach(has_kernel, frozenset(), is_on_gpu)
        finding = Finding(0, "map", False, 1, Judgement(Verdict.SAME), reach)
        return " ".join(summary.complaints([finding], 0.95))

    assert not complaints(True, True)
    assert "the GPU ran" in complaints(True, False)
    assert "come from a kernel" in complaints(False, None)
