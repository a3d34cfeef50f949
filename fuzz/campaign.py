"""The work of one job: judging a range of cases, and explaining one of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from .cases import Case, generate
from .engines import Duckdb, Gemmdb, Isolated
from .judge import Judge, Judgement
from .outcomes import Cause, Failure, Outcome
from .shrink import shrink

_ROWS_SHOWN = 12

_seed: int
_judge: Judge


@dataclass(frozen=True)
class Finding:
    shape: tuple[Judgement, frozenset[str]]
    """Findings of one shape most likely have one cause."""
    text: str


def start(seed: int, timeout: float) -> None:
    """Prepares this process as a job. It keeps its engines, which are slow to start."""
    global _seed, _judge
    engines = (Gemmdb(True), Gemmdb(False), Duckdb(True), Duckdb(False))
    _seed, _judge = seed, Judge(*(Isolated(it, timeout) for it in engines))


def survey(indexes: range) -> list[Judgement]:
    return [_judge(generate(_seed, it)) for it in indexes]


def explain(example: tuple[int, Judgement], shrinks: bool) -> Finding:
    index, judgement = example
    case = generate(_seed, index)
    ours = _judge.gemmdb(case)
    # Each attempt on a hang would take the whole timeout.
    if shrinks and not (isinstance(ours, Failure) and ours.cause is Cause.HANG):
        case = shrink(case, lambda it: _judge.confirms(it, judgement))
    heading = f"-- {judgement.verdict.value} {judgement.reason} (--seed {_seed} --start {index})"
    templates = frozenset(it.template for it in case.statement.node.walk())
    return Finding((judgement, templates), "\n".join((heading, *_account(case))))


def _account(case: Case) -> Iterator[str]:
    yield from (f"{line};" for line in case.script())
    yield f"-- DuckDB:        {_shown(_judge.duckdb(case))}"
    yield f"-- gemmdb:        {_shown(_judge.gemmdb(case))}"
    yield f"-- optimiser off: {_shown(_judge.plain_gemmdb(case))}"


def _shown(outcome: Outcome) -> str:
    if isinstance(outcome, Failure):
        return " ".join(outcome.message.split())[:300]
    rest = len(outcome) - _ROWS_SHOWN
    return str(outcome[:_ROWS_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
