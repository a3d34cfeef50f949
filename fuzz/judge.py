"""Runs a case on each engine, and classifies what they say."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from .cases import Case
from .outcomes import BREAKS, Cause, Failure, Outcome, Rows, same_rows

Runner = Callable[[Case], Outcome]


class Verdict(Enum):
    SAME = "same"
    DIFFERS = "differs"
    BROKE = "broke"
    REFUSED = "refused"
    BOTH_FAIL = "both-fail"
    ARITHMETIC = "arithmetic"
    DUCKDB_REFUSED = "duckdb-refused"
    DUCKDB_WRONG = "duckdb-wrong"


FAULTS = (Verdict.DIFFERS, Verdict.BROKE)
_UNOPTIMISED = "with the optimiser off"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str = ""


@dataclass(frozen=True)
class Judge:
    gemmdb: Runner
    plain_gemmdb: Runner
    """With the optimiser off, like `plain_duckdb`."""
    duckdb: Runner
    plain_duckdb: Runner

    def __call__(self, case: Case) -> Judgement:
        ours = self.gemmdb(case)
        if isinstance(ours, Failure):
            return self._of_failure(case, ours)
        first = self._against_duckdb(case, ours)
        if first.verdict is Verdict.DIFFERS:
            return first
        second = self._against_itself(case, ours)
        return second if second.verdict in FAULTS or first.verdict is Verdict.SAME else first

    def confirms(self, case: Case, judgement: Judgement) -> bool:
        """Whether the case gets this judgement. Engines with no say in it are spared."""
        if judgement.verdict is Verdict.SAME or judgement.reason.startswith(_UNOPTIMISED):
            return self(case) == judgement
        ours = self.gemmdb(case)
        if isinstance(ours, Failure):
            return self._of_failure(case, ours) == judgement
        return self._against_duckdb(case, ours) == judgement

    def _of_failure(self, case: Case, ours: Failure) -> Judgement:
        if ours.cause in BREAKS:
            return Judgement(Verdict.BROKE, ours.gist())
        if isinstance(theirs := self.duckdb(case), Failure):
            return Judgement(Verdict.BOTH_FAIL, theirs.gist())
        is_arithmetic = ours.cause is Cause.ARITHMETIC
        return Judgement(Verdict.ARITHMETIC if is_arithmetic else Verdict.REFUSED, ours.gist())

    def _against_duckdb(self, case: Case, ours: Rows) -> Judgement:
        theirs = self.duckdb(case)
        if _agree(case, ours, theirs):
            return Judgement(Verdict.SAME)
        if isinstance(theirs, Failure) and theirs.cause is not Cause.CONSTRAINT:
            is_arithmetic = theirs.cause is Cause.ARITHMETIC
            verdict = Verdict.ARITHMETIC if is_arithmetic else Verdict.DUCKDB_REFUSED
            return Judgement(verdict, f"DuckDB: {theirs.gist()}")
        if _agree(case, ours, self.plain_duckdb(case)):
            return Judgement(Verdict.DUCKDB_WRONG)
        return Judgement(Verdict.DIFFERS, "from DuckDB")

    def _against_itself(self, case: Case, ours: Rows) -> Judgement:
        plain = self.plain_gemmdb(case)
        if isinstance(plain, Failure):
            verdict = Verdict.BROKE if plain.cause in BREAKS else Verdict.SAME
            return Judgement(verdict, f"{_UNOPTIMISED}: {plain.gist()}")
        if _agree(case, ours, plain):
            return Judgement(Verdict.SAME)
        return Judgement(Verdict.DIFFERS, _UNOPTIMISED)


def _agree(case: Case, ours: Rows, other: Outcome) -> bool:
    return not isinstance(other, Failure) and same_rows(ours, other, case.statement.is_ordered)
