"""Timing, checking, and talking to gemmdb's worker process."""

import importlib
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Reply = dict[str, Any]

# An idle GPU takes a fifth of a second to reach its full clock, and `auto` a few runs to settle.
LEAST_RUNS = 12
LEAST_MS = 1000
MOST_MS = 4000
CHECKED_ROWS = 64


@dataclass(frozen=True)
class Row:
    """One comparison. A time of None means that that side could not run here."""

    workload: str
    ours_ms: float | None
    peer: str
    peer_ms: float | None
    reach: float | None = None
    note: str = ""
    headline: str = ""
    """Its label in the chart, if it is to be there."""

    @property
    def ratio(self) -> float | None:
        return self.peer_ms / self.ours_ms if self.peer_ms and self.ours_ms else None

    def headed(self, headline: str) -> "Row":
        return replace(self, headline=headline)


def optional(module: str) -> Any:
    """The module, or None if it is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def cuda_torch() -> Any:
    """PyTorch with tf32 off, or None without it or without a GPU for it."""
    torch = optional("torch")
    if torch is None or not torch.cuda.is_available():
        return None
    torch.backends.cuda.matmul.allow_tf32 = False
    return torch


def median_ms(run: Callable[[], Any], check: Callable[[Any], None]) -> float:
    """The median of the later half of the runs, or of fewer slow ones. The last is checked."""
    times: list[float] = []
    started = time.perf_counter()
    while len(times) < LEAST_RUNS or (time.perf_counter() - started) * 1e3 < LEAST_MS:
        result = None  # Frees the last result outside the timed region.
        before = time.perf_counter()
        result = run()
        times.append((time.perf_counter() - before) * 1e3)
        if len(times) >= 3 and sum(times) > MOST_MS:
            break
    check(result)
    return statistics.median(times[len(times) // 2 :])


def gpu_median_ms(torch: Any, run: Callable[[], Any], check: Callable[[Array], None]) -> float:
    """Wall time from launch to completion, as for our own kernels."""

    def run_and_wait() -> Any:
        result = run()
        torch.cuda.synchronize()
        return result

    return median_ms(run_and_wait, lambda result: check(result.cpu().numpy()))


def row_checker(rows: int, reference: Callable[[int], Array]) -> Callable[[Array], None]:
    """Compares the first, the last and some random rows of a result with an f64 reference."""
    chosen = [0, rows - 1, *np.random.default_rng(1).integers(rows, size=CHECKED_ROWS)]
    expected = np.stack([reference(row) for row in chosen])

    def check(result: Array) -> None:
        actual = result.reshape(rows, -1)[chosen]
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        # Well above any order of summation, and well below tf32 or a narrowed f64.
        if not error < 300 * np.finfo(result.dtype).eps:
            raise AssertionError(f"wrong answer: the relative error is {error:.2g}")

    return check


class Worker:
    """A gemmdb process. Arrays reach it, and come back, as files in `folder`."""

    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary = binary
        self.folder = folder
        self.out = str(folder / "out")
        self.process = subprocess.Popen(
            [binary], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.gpu: str | None = None

    def open_gpu(self) -> None:
        self.gpu = self.ask(do="open_gpu")["gpu"]

    def file(self, name: str, values: Array) -> str:
        values.tofile(self.folder / name)
        return str(self.folder / name)

    def table(self, name: str, definition: str, columns: dict[str, Array]) -> dict[str, Any]:
        """What a request for SQL needs to load a table. A 2-D array is a column of vectors."""
        described = [
            {
                "name": column,
                "file": self.file(f"{name}.{column}", values),
                "dtype": values.dtype.name,
                "width": values.shape[1] if values.ndim == 2 else None,
            }
            for column, values in columns.items()
        ]
        return {"name": name, "definition": definition, "columns": described}

    def ask(self, **request: Any) -> Reply:
        assert self.process.stdin and self.process.stdout
        request = {"least_runs": LEAST_RUNS, "least_ms": LEAST_MS, "out": self.out, **request}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply: Reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"])
        if request.get("device") in ("cpu", "gpu") and reply["device"] != request["device"]:
            raise RuntimeError(f"asked for the {request['device']}, but ran {reply['kernel']}")
        return reply

    def memory_bytes(self, kind: str) -> int | None:
        """A figure from Linux: VmHWM is the peak resident size, and RssAnon the heap now."""
        status = Path(f"/proc/{self.process.pid}/status")
        lines = status.read_text().splitlines() if status.exists() else []
        return next((int(line.split()[1]) << 10 for line in lines if kind in line), None)

    def close(self) -> None:
        self.process.communicate()


def phases(reply: Reply) -> str:
    """The kernel, and where the time of a whole call went."""
    parts = {phase: reply[f"{phase}_ms"] for phase in ("upload", "kernel", "download")}
    parts["other"] = max(0.0, reply["total_ms"] - sum(parts.values()))
    spent = ", ".join(f"{phase} {ms:.2f}" for phase, ms in parts.items() if ms >= 0.01)
    return f"{reply['kernel']}: {spent}"
