"""Runs a case in each mode, and classifies the answers."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum

from ..outcomes import BREAKS, Failure
from .cases import Case
from .compare import by_score, unmatched
from .composer import Statement
from .engine import Answer, Mode, Request

_ROWS_SHOWN = 4


class Verdict(Enum):
    SAME = "same"
    DIFFERS = "differs"
    FAILS = "fails"
    BROKE = "broke"
    PLAIN_FAILS = "plain-fails"
    BOTH_FAIL = "both-fail"


FAULTS = (Verdict.DIFFERS, Verdict.FAILS, Verdict.BROKE)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    mode: Mode = Mode.CPU
    reason: str = ""
    details: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Reach:
    """How far a query that was answered got."""

    has_kernel: bool
    not_lowered: frozenset[str]
    is_on_gpu: bool | None
    """None if it was not tried there, or has no kernel."""
    kept_on_cpu: frozenset[str] = frozenset()
    is_blank: bool = False
    """Whether the answer has only NULLs and zeros, as when no rows meet and no kernel is needed."""
    stays: str | None = None
    """Why the workers had no part in it. Empty if they had, and None if there are none."""


@dataclass(frozen=True)
class Judge:
    run: Callable[[Request], Answer | Failure]

    def __call__(self, case: Case, modes: tuple[Mode, ...]) -> tuple[Judgement, Reach | None]:
        plain = self._ask(case, Mode.PLAIN)
        if isinstance(plain, Failure) and plain.cause in BREAKS:
            return _of_failure(Verdict.BROKE, Mode.PLAIN, plain), None
        answers = {mode: self._ask(case, mode) for mode in modes}
        judgements = [self._compare(case, plain, mode, it) for mode, it in answers.items()]
        judgement = next((it for it in judgements if it.verdict in FAULTS), judgements[0])
        lowered = {mode: it for mode, it in answers.items() if isinstance(it, Answer)}
        if isinstance(plain, Failure) or Mode.CPU not in lowered:
            return judgement, None
        is_blank = not any(map(any, plain.rows))
        plan = self._plan(case, Mode.CPU)
        reach = self._reach(case, plan, plain, lowered)
        return judgement, replace(reach, is_blank=is_blank, stays=_why_it_stays(plan))

    def _ask(self, case: Case, mode: Mode, statement: Statement | None = None) -> Answer | Failure:
        return self.run(
            Request(mode, case.settings, case.tables, statement or case.query.statement)
        )

    def _compare(
        self, case: Case, plain: Answer | Failure, mode: Mode, found: Answer | Failure
    ) -> Judgement:
        if isinstance(found, Failure):
            if found.cause in BREAKS:
                return _of_failure(Verdict.BROKE, mode, found)
            verdict = Verdict.BOTH_FAIL if isinstance(plain, Failure) else Verdict.FAILS
            return _of_failure(verdict, mode, found)
        if isinstance(plain, Failure):
            return _of_failure(Verdict.PLAIN_FAILS, mode, plain)
        if found.types != plain.types:
            details = (f"plain: {plain.types}", f"lowered: {found.types}")
            return Judgement(Verdict.DIFFERS, mode, "in its types", details)
        query = case.query
        missing, extra = unmatched(query, plain.rows, found.rows)
        if (missing or extra) and query.candidates:
            candidates = self._ask(case, Mode.PLAIN, query.candidates)
            if isinstance(candidates, Failure):
                return _of_failure(Verdict.PLAIN_FAILS, mode, candidates)
            scored = (by_score(it.rows, candidates.rows) for it in (plain, found))
            missing, extra = unmatched(query, *scored)
        if not (missing or extra):
            return Judgement(Verdict.SAME)
        lines = (
            f"{len(missing)} of {len(plain.rows)} rows only plain: {missing[:_ROWS_SHOWN]}",
            f"{len(extra)} of {len(found.rows)} rows only lowered: {extra[:_ROWS_SHOWN]}",
            f"the columns may differ by {', '.join(f'{2 * it:.2g}' for it in query.errors)}",
        )
        return Judgement(Verdict.DIFFERS, mode, "in its rows", lines)

    def _reach(
        self, case: Case, plan: list[str], plain: Answer, lowered: dict[Mode, Answer]
    ) -> Reach:
        reasons = {it.partition("NotLowered: ")[2] for it in plan if "NotLowered: " in it}
        has_kernel = bool(lowered[Mode.CPU].kernels)
        # A plain plan calls kernels too, from functions such as gemm.
        if plain.kernels or not has_kernel:
            if _nodes(plan) <= _nodes(self._plan(case, Mode.PLAIN)) | {
                "NotLowered",
                "NotDistributed",
            }:
                has_kernel, reasons = False, reasons or {"(EXPLAIN gives no reason)"}
            elif not has_kernel:
                reasons = reasons or {"(lowered, but it called no kernel)"}
        if not has_kernel or Mode.GPU not in lowered:
            return Reach(has_kernel, frozenset(reasons), None)
        calls = lowered[Mode.GPU].kernels
        kept = frozenset(re.sub(r"\d[\d.,]*", "…", why) for device, why in calls if device != "gpu")
        return Reach(True, frozenset(reasons), any(device == "gpu" for device, _ in calls), kept)

    def _plan(self, case: Case, mode: Mode) -> list[str]:
        """The lines of the logical plan."""
        statement = case.query.statement
        plans = self._ask(case, mode, replace(statement, sql=f"EXPLAIN {statement.sql}"))
        return [] if isinstance(plans, Failure) else str(plans.rows[0][1]).splitlines()


def _why_it_stays(plan: list[str]) -> str | None:
    if "Gather" in _nodes(plan):
        return ""
    return next((it.partition(": ")[2] for it in plan if it.startswith("NotDistributed")), None)


def _nodes(plan: list[str]) -> set[str]:
    return {line.strip().partition(":")[0] for line in plan}


def _of_failure(verdict: Verdict, mode: Mode, failure: Failure) -> Judgement:
    return Judgement(verdict, mode, failure.gist(), (" ".join(failure.message.split())[:400],))
