from dataclasses import replace

import pytest
from everyday import tables
from everyday.catalogue import JOBS, NAMES
from everyday.corpus import Corpus
from everyday.measure import Measurement, Subject, several
from everyday.one_query import filtered
from everyday.timing import Timer

ONCE = Timer(1, 0, 60)


def test_each_job_has_three_spellings_and_rejects_a_wrong_answer():
    assert len(set(NAMES)) == 23 + 10
    for dataset, jobs in JOBS.items():
        data = dataset(is_smoke=True)
        subject = Subject(data, "cpu")
        for define in jobs:
            job = define(data)
            assert len(set(job.spellings.values())) == 3

            def spoiled(*columns, job=job):
                *rest, last = several(job.arrange(*columns))
                return *rest, last // 2

            found = subject.measure(replace(job, arrange=spoiled), [*job.spellings][0], ONCE)
            assert found.fault.startswith("wrong answer"), define.__name__


@pytest.mark.parametrize(
    ("sql", "limit_s", "fault"),
    [
        ("SELECT count(*) FROM range(1000000000000) t(i) WHERE i % 7 = 1", 0.2, "over 0.2 s"),
        ("SELECT nothing FROM docs", 60, "error: "),
        ("SELECT id FROM docs ORDER BY cosine_distance(v, $query) LIMIT 10", 60, "wrong answer: "),
    ],
)
def test_a_fault_is_reported_and_the_next_spelling_runs(sql, limit_s, fault):
    data = Corpus(is_smoke=True)
    subject, job = Subject(data, "cpu"), filtered(data)
    job.spellings["faulty"] = sql
    assert subject.measure(job, "faulty", replace(ONCE, limit_s=limit_s)).fault.startswith(fault)
    right = subject.measure(job, "WHERE", ONCE)
    assert not right.fault and {it["device"] for it in right.decisions} == {"cpu"}


def test_the_slowest_spelling_decides_the_ratio():
    def outcome(name, peer_ms, *times):
        spellings = [Measurement(str(ms), ms) for ms in times]
        return tables.Outcome(name, name, Measurement("PyTorch", peer_ms), spellings)

    table = tables.markdown("", [outcome("a", 8, 1, 2), outcome("b", 1, 16, 4)])
    assert "mean over 2 jobs is 0.500" in table and "worst is `b`, at 0.0625" in table
