"""Timing and checking one spelling of a job, or its peer."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gemmdb
import numpy as np

from .job import Dataset, Job, Peer
from .timing import Timer, TooSlow, alarm, settled

# The process also grows by what the driver takes to compile shaders, and by the allocator's slack.
UNRESERVED_BYTES = 128 << 20
# The ledger also counts the staging buffers, which are in host memory and of a fixed size.
STAGING_BYTES = 96 << 20
_NAMED = re.compile(r"\$([a-z]\w*)")


@dataclass
class Measurement:
    label: str
    ms: float
    """The limit on time, if there is a fault."""
    fault: str = ""
    first_ms: float = 0
    runs: int = 0
    host_bytes: float = 0
    card_bytes: float = 0
    memory_ratio: float = 0
    """The larger of those two peaks, over the size of the inputs and the result."""
    decisions: list[dict[str, Any]] = field(default_factory=list)
    """Those of the last run."""
    plan: str = ""


def describe(error: Exception) -> str:
    kind = {TooSlow: "", AssertionError: "wrong answer: "}.get(type(error), "error: ")
    return kind + (str(error) or repr(error)).splitlines()[0][:200]


def measure_peer(job: Job, peer: Peer, timer: Timer) -> Measurement:
    def run() -> list[Any]:
        return [tensor.cpu() for tensor in several(work())]

    try:
        work = job.peer(peer)
        first_ms = timer.warm_up(run, lambda: True)
        times, answer = timer(run)
        job.check(*(tensor.numpy() for tensor in answer))
    except Exception as error:
        return Measurement("PyTorch", 1e3 * timer.limit_s, describe(error))
    return Measurement("PyTorch", settled(times), first_ms=first_ms, runs=len(times))


def check(job: Job, result: dict[str, Any]) -> None:
    if any(np.ma.is_masked(column) for column in result.values()):
        raise AssertionError("it has a NULL")
    job.check(*several(job.arrange(*result.values())))


def several(values: Any) -> tuple[Any, ...]:
    return values if isinstance(values, tuple) else (values,)


class Subject:
    """A database that holds one data set."""

    def __init__(self, data: Dataset, device: str, opens_gpu: bool = True) -> None:
        self.data = data
        self.db = gemmdb.connect()
        self.may_move = device == "auto"
        if self.may_move and opens_gpu:
            # This opens the GPU, if there is one, which `auto` would put off.
            with suppress(gemmdb.Error):
                self.db.sql("SET compute.device = 'gpu'")
        self.db.sql(f"SET compute.device = '{device}'")
        for name, columns in data.tables.items():
            self.db.register("arrays", columns)
            self.db.sql(f"CREATE TABLE {name} AS SELECT * FROM arrays LIMIT 0")
            self.db.append(name, columns)
        self.db.unregister("arrays")

    def runner(self, spelling: str) -> Callable[[], dict[str, Any]]:
        sql, arguments = self._bound(spelling)
        return lambda: self.db.sql(sql, arguments).to_numpy()

    def latest_decision(self) -> int:
        [(latest,)] = self.db.sql("SELECT coalesce(max(id), 0) FROM system.decisions")
        return int(latest)

    def used_gpu_since(self, decision: int) -> bool:
        on_gpu = "SELECT 1 FROM system.decisions WHERE id > $1 AND device = 'gpu' LIMIT 1"
        return bool(self.db.sql(on_gpu, [decision]).fetchall())

    def measure(self, job: Job, label: str, timer: Timer) -> Measurement:
        found, decided = Measurement(label, 1e3 * timer.limit_s), 0
        run = self.runner(job.spellings[label])

        def mark() -> None:
            nonlocal decided
            decided = self.latest_decision()

        def is_placed() -> bool:
            return not self.may_move or self.used_gpu_since(decided)

        mark()
        self.drop_caches()
        try:
            found.first_ms = timer.warm_up(run, is_placed)
            times, result = timer(run, mark)
            found.runs = len(times)
            check(job, result)
            found.ms = settled(times)
            decisions = self.db.sql("SELECT * FROM system.decisions WHERE id > $1", [decided])
            found.decisions = decisions.to_arrow().to_pylist()

            # From empty caches again. The first runs calibrated, with memory that is not the job's.
            result_bytes, resident = sum(it.nbytes for it in result.values()), self._reset_peaks()
            mark()
            timer.warm_up(run, is_placed)
            self._read_peaks(found, resident, result_bytes)
        except Exception as error:
            found.fault = describe(error)
        return found

    def explain(self, spelling: str, limit_s: float) -> str:
        try:
            with alarm(limit_s):
                plans = self.db.sql(*self._bound(f"EXPLAIN {spelling}")).fetchall()
        except Exception as error:
            return f"EXPLAIN: {describe(error)}"
        return "\n".join(line[:500] for _, plan in plans for line in plan.splitlines())

    def _bound(self, sql: str) -> tuple[str, list[object]]:
        names = list(dict.fromkeys(_NAMED.findall(sql)))
        numbered = _NAMED.sub(lambda it: f"${names.index(it[1]) + 1}", sql)
        return numbered, [self.data.parameters[name] for name in names]

    def drop_caches(self) -> None:
        """Nothing fits these limits. Setting them also resets their peaks."""
        self.db.sql("SET compute.memory_limit = '1KB'; RESET compute.memory_limit")
        self.db.sql("SET compute.vram_budget = '1KB'; RESET compute.vram_budget")

    def _reset_peaks(self) -> int:
        """Gives the resident size of the process, which its peak starts from."""
        self.drop_caches()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        return peak_resident_bytes()

    def _read_peaks(self, found: Measurement, resident: int, result_bytes: int) -> None:
        budgets = self.db.sql("SELECT name, peak FROM system.budgets WHERE peak IS NOT NULL")
        peaks = {name: peak for name, peak in budgets}
        growth = peak_resident_bytes() - resident - UNRESERVED_BYTES
        inputs = self.data.stored_bytes()
        found.host_bytes = inputs + max(peaks["memory_limit"], growth)
        found.card_bytes = max(peaks.get("vram_budget", 0) - STAGING_BYTES, 0)
        if not self.data.is_smoke:
            found.memory_ratio = max(found.host_bytes, found.card_bytes) / (inputs + result_bytes)


def peak_resident_bytes() -> int:
    """0 where Linux's figure is not to be had."""
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(peak[1]) << 10
    return 0
