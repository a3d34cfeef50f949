"""The work of one job: judging a range of cases, and explaining one of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from ..isolation import Remote
from .cases import Case, generate
from .engine import Answer, Mode, Request, Server
from .judge import Judge, Judgement, Reach

_SHRINKING_SECONDS = 5


@dataclass(frozen=True)
class Campaign:
    seed: int
    kinds: tuple[str, ...]
    gpu_share: float
    timeout: float


@dataclass(frozen=True)
class Finding:
    index: int
    kind: str
    is_nested: bool
    length: int
    """Of its SQL."""
    judgement: Judgement
    reach: Reach | None


_campaign: Campaign
_judge: Judge


def start(campaign: Campaign) -> None:
    """Prepares this process as a job."""
    global _campaign, _judge
    server: Remote[Request, Answer] = Remote(Server())
    _campaign, _judge = campaign, Judge(lambda request: server(request, campaign.timeout))


def survey(indexes: range) -> list[Finding]:
    findings = []
    for index in indexes:
        if case := generate(_campaign.seed, index, _campaign.kinds):
            has_gpu = Random(index).random() < _campaign.gpu_share
            judgement, reach = _judge(case, (Mode.CPU, Mode.GPU) if has_gpu else (Mode.CPU,))
            length = len(case.query.statement.sql)
            findings.append(Finding(index, case.kind, case.is_nested, length, judgement, reach))
    return findings


def explain(finding: Finding, shrinks: bool) -> str:
    """A script that shows it, with as few rows as will do."""
    case, judgement = generate(_campaign.seed, finding.index), finding.judgement
    assert case
    deadline = time.monotonic() + _SHRINKING_SECONDS * shrinks

    def holds(smaller: Case) -> bool:
        nonlocal judgement
        if time.monotonic() >= deadline:
            return False
        if is_same := (found := _judge(smaller, (judgement.mode,))[0]) == judgement:
            judgement = found
        return is_same

    script = fewer_rows(case, holds).script()
    heading = f"{judgement.verdict.value} on {judgement.mode.name} {judgement.reason}"
    lines = (
        f"-- {heading} ({finding.kind}, --seed {_campaign.seed} --start {finding.index})",
        *(f"{line};" for line in (judgement.mode.value, *script)),
        *(f"-- {line[:600]}" for line in judgement.details),
    )
    return "\n".join(lines)


def fewer_rows(case: Case, holds: Callable[[Case], bool]) -> Case:
    """Takes out halves of each table, then quarters, and so on."""
    size = 1 << max(len(it.rows) for it in case.tables).bit_length()
    while size := size // 2:
        for place, table in enumerate(case.tables):
            for start in reversed(range(0, len(table.rows), size)):
                rows = case.tables[place].rows
                smaller = replace(table, rows=rows[:start] + rows[start + size :])
                tables = (*case.tables[:place], smaller, *case.tables[place + 1 :])
                if holds(attempt := replace(case, tables=tables)):
                    case = attempt
    return case
