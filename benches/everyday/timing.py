"""Repeating one piece of work within a limit on time."""

import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


class TooSlow(Exception):
    pass


@dataclass(frozen=True)
class Timer:
    runs: int
    """How often quick work is repeated, at least."""
    budget_s: float
    """Quick work is repeated for half of this, and slow work for about all of it."""
    limit_s: float
    """A single run is interrupted after this."""
    slow_runs: int = 2
    """How often slow work is repeated, if these runs together stay within the limit."""

    def __call__(
        self, run: Callable[[], Any], before_last: Callable[[], None] = lambda: None
    ) -> tuple[list[float], Any]:
        """The milliseconds of each run, and the last result."""
        seconds: list[float] = []
        spent, is_last = 0.0, False
        while not is_last:
            result = None  # Frees the last result outside the timed region.
            if is_last := self._is_last(len(seconds) + 1, spent, seconds[-1] if seconds else 0):
                before_last()
            with alarm(self.limit_s):
                started = time.perf_counter()
                result = run()
                seconds.append(time.perf_counter() - started)
            spent += seconds[-1]
        return [1e3 * it for it in seconds], result

    def _is_last(self, run: int, spent_s: float, latest_s: float) -> bool:
        if latest_s * self.runs <= self.budget_s / 2:
            return run >= self.runs and spent_s >= self.budget_s / 2
        allowed_s = self.limit_s if run < self.slow_runs else self.budget_s
        return run >= self.runs or spent_s + 2 * latest_s > allowed_s


def settled(times: list[float]) -> float:
    """The median of the later half: an idle GPU is slow at first, and `auto` needs some runs."""
    return statistics.median(times[len(times) // 2 :])


@contextmanager
def alarm(seconds: float) -> Iterator[None]:
    """Raises TooSlow in the block, which stops a statement as Ctrl-C does."""

    def interrupt(*_: object) -> None:
        raise TooSlow(f"over {seconds:g} s")

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
