import math
import os
import time
from dataclasses import replace
from decimal import Decimal

import pytest

from fuzz.cases import Case, generate
from fuzz.dialect import DUCKDB_SPELLINGS
from fuzz.engines import Duckdb, Isolated
from fuzz.grammar.statements import Statement
from fuzz.judge import Judge, Verdict
from fuzz.outcomes import Cause, Failure, same_rows
from fuzz.shrink import shrink
from fuzz.tree import sql


class InProcess:
    """DuckDB, with `fault` rewriting its statements."""

    def __init__(self, fault=lambda text: text):
        self.engine, self.fault, self.dataset = Duckdb(True), fault, None

    def __call__(self, case):
        if case.dataset is not self.dataset:
            self.dataset = case.dataset
            for line in self.engine.open(case.dataset):
                self.engine.execute(line)
        text = self.fault(case.statement.node.render(DUCKDB_SPELLINGS))
        return self.engine.run(text, case.statement.target)


class Fragile(Duckdb):
    def execute(self, sql):
        if sql == "die":
            os._exit(3)
        if sql == "hang":
            time.sleep(60)
        return super().execute(sql)


def case_of(text):
    return Case(generate(0, 0).dataset, Statement(sql(text)))


def test_rows_are_a_bag_unless_they_are_ordered():
    assert same_rows([(1,), (2,)], [(2,), (1,)], is_ordered=False)
    assert not same_rows([(1,), (2,)], [(2,), (1,)], is_ordered=True)
    assert not same_rows([(1,), (1,), (2,)], [(1,), (2,), (2,)], is_ordered=False)


def test_values_are_compared_exactly():
    ours = [(float("nan"), -0.0, Decimal("1.50"), [1, None])]
    assert same_rows(ours, [(float("nan"), 0.0, Decimal("1.5"), [1, None])], is_ordered=False)
    for a, b in [(math.nan, None), (math.nan, "nan"), (2**53 + 1, 2.0**53), ([1, 2], [2, 1])]:
        assert not same_rows([(a,)], [(b,)], is_ordered=False)


ONE, TWO = [(1,)], [(2,)]
REFUSAL, OVERFLOW, NOT_NULL, INTERNAL = (
    Failure(it, "why") for it in (Cause.REFUSAL, Cause.ARITHMETIC, Cause.CONSTRAINT, Cause.INTERNAL)
)


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [
        ((ONE, ONE, ONE, ONE), Verdict.SAME),
        ((ONE, ONE, TWO, TWO), Verdict.DIFFERS),
        ((ONE, TWO, ONE, ONE), Verdict.DIFFERS),
        ((ONE, TWO, REFUSAL, REFUSAL), Verdict.DIFFERS),
        ((ONE, ONE, NOT_NULL, NOT_NULL), Verdict.DIFFERS),
        ((ONE, ONE, TWO, ONE), Verdict.DUCKDB_WRONG),
        ((ONE, ONE, REFUSAL, REFUSAL), Verdict.DUCKDB_REFUSED),
        ((REFUSAL, ONE, ONE, ONE), Verdict.REFUSED),
        ((REFUSAL, REFUSAL, REFUSAL, REFUSAL), Verdict.BOTH_FAIL),
        ((OVERFLOW, ONE, ONE, ONE), Verdict.ARITHMETIC),
        ((ONE, ONE, OVERFLOW, ONE), Verdict.ARITHMETIC),
        ((INTERNAL, ONE, REFUSAL, REFUSAL), Verdict.BROKE),
    ],
)
def test_verdicts(outcomes, verdict):
    judge = Judge(*(lambda _, it=it: it for it in outcomes))
    assert judge(case_of("SELECT 1")).verdict is verdict


def test_a_seed_and_an_index_determine_a_case():
    script = generate(5, 700).script()
    assert generate(6, 700).script() != script
    assert generate(5, 700).script() == script


def test_statements_are_valid_and_do_not_depend_on_the_order_of_rows():
    forward, backward = InProcess(), InProcess()
    dataset = generate(1, 0).dataset
    tables = tuple(replace(it, rows=it.rows[::-1]) for it in dataset.tables)
    mirrored = replace(dataset, tables=tables)
    judge = Judge(forward, lambda it: backward(replace(it, dataset=mirrored)), forward, forward)
    verdicts = [judge(generate(1, index)).verdict for index in range(60)]
    assert Verdict.DIFFERS not in verdicts
    assert verdicts.count(Verdict.SAME) >= 54


def test_a_planted_fault_is_found_and_shrunk():
    faulty, sound = InProcess(lambda text: text.replace("LEFT JOIN", "JOIN")), InProcess()
    judge = Judge(faulty, faulty, sound, sound)

    def differs(case):
        return judge(case).verdict is Verdict.DIFFERS

    found = next(filter(differs, (generate(0, index) for index in range(250))))
    small = shrink(found, differs)
    text = small.statement.node.render({})
    assert differs(small)
    assert "LEFT JOIN" in text
    assert len(text) < 100 < len(found.statement.node.render({}))
    assert sum(len(it.rows) for it in small.dataset.tables) == 1


def test_a_crash_and_a_hang_are_survived():
    engine = Isolated(Fragile(True), timeout=1)
    try:
        assert engine(case_of("die")) == Failure(Cause.CRASH, "the process died with status 3")
        assert engine(case_of("hang")).cause is Cause.HANG
        assert engine(case_of("SELECT 1")) == ONE
    finally:
        engine.close()
