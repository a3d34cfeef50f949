"""Repeating one piece of work within a limit on time."""

import signal
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# The third search of a column builds its 8-bit codes.
RUNS_TO_FILL_CACHES = 3
# Beside a run this long, that hardly counts.
LONG_RUN_S = 1.5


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
    warm_up_s: float = 0
    """How long `auto` may take to find that repeats repay the GPU."""

    def warm_up(self, run: Callable[[], Any], is_warm: Callable[[], bool]) -> float:
        """Runs until `is_warm` and the caches are full. Gives the milliseconds of the first run."""
        started, first_s = time.perf_counter(), 0.0
        while not first_s or not (time.perf_counter() - started > self.warm_up_s or is_warm()):
            with alarm(self.limit_s):
                run()
            first_s = first_s or time.perf_counter() - started
        # A job that had to wait for the GPU now shares it with the last measurements of it.
        placed = time.perf_counter()
        while placed - started > 2 * first_s and time.perf_counter() - placed < self.warm_up_s / 4:
            run()
        for _ in range(RUNS_TO_FILL_CACHES if first_s < LONG_RUN_S else 0):
            run()
        return 1e3 * first_s

    def __call__(
        self, run: Callable[[], Any], before_last: Callable[[], None] = lambda: None
    ) -> tuple[list[float], Any]:
        """The milliseconds of each run, and the last result."""
        seconds: list[float] = []
        spent, is_last = 0.0, False
        while not is_last:
            result = None  # Frees the last result outside the timed region.
            if is_last := self._is_last(seconds, spent):
                before_last()
            with alarm(self.limit_s):
                started = time.perf_counter()
                result = run()
                seconds.append(time.perf_counter() - started)
            spent += seconds[-1]
        return [1e3 * it for it in seconds], result

    def _is_last(self, seconds: list[float], spent_s: float) -> bool:
        # One pause, such as for compiling a shader, must not leave too few runs to outvote it.
        run, usual_s = len(seconds) + 1, min(seconds[-3:], default=0)
        if usual_s * self.runs <= self.budget_s / 2:
            return run >= self.runs and spent_s >= self.budget_s / 2
        return run >= self.runs or (run + 1) * usual_s > self.budget_s


def settled(times: list[float]) -> float:
    """The median of the later half: an idle GPU is slow at first."""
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
