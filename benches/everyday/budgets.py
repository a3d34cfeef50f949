"""The jobs on an NVIDIA card under each budget, beside the readings of `nvidia-smi`."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .catalogue import NAMES, chosen, parser_for
from .job import Job
from .measure import Subject, check

VRAM_MB = 256
# A job that draws less above the idle card leaves no room for a budget between the two.
LEAST_SPAN_WATTS = 80
# No card is this far from its limit, so all work is paced.
HEADROOM_C = 100


@contextmanager
def readings(quantity: str) -> Iterator[list[float]]:
    """The card's `quantity` every 20 ms. The list is filled when the block ends."""
    found: list[float] = []
    query = [f"--query-gpu={quantity}", "--format=csv,noheader,nounits", "--id=0", "-lms=20"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert watcher.stdout
            found.append(float(watcher.stdout.readline()))
            yield found
        finally:
            watcher.terminate()
        found.extend(float(line) for line in watcher.stdout if line.endswith("\n"))


@contextmanager
def setting(subject: Subject, name: str, value: object) -> Iterator[None]:
    subject.db.sql(f"SET compute.{name} = '{value}'")
    yield
    subject.db.sql(f"RESET compute.{name}")


def repeat(run: Callable[[], object], seconds: float) -> float:
    """Gives the runs in a second."""
    started, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - started < seconds:
        run()
        runs += 1
    return runs / (time.perf_counter() - started)


def draw(run: Callable[[], object], seconds: float) -> float:
    with readings("power.draw.instant") as watts:
        repeat(run, seconds)
    return statistics.mean(watts)


def memory(subject: Subject, job: Job, spelling: str) -> str:
    subject.drop_caches()
    start = subject.latest_decision()
    with setting(subject, "vram_budget", f"{VRAM_MB}MB"), readings("memory.used") as mebibytes:
        result = subject.runner(spelling)()
        [(peak,)] = subject.db.sql("SELECT peak FROM system.budgets WHERE name = 'vram_budget'")
    check(job, result)
    if peak > VRAM_MB * 1e6:
        raise AssertionError(f"the ledger's peak is {peak / 1e6:.0f} MB")
    device = "gpu" if subject.used_gpu_since(start) else "cpu"
    return f"{device} | {peak / 1e6:.0f} | {(max(mebibytes) - mebibytes[0]) * 2**20 / 1e6:.0f}"


def power_and_heat(subject: Subject, spelling: str, idle: float, seconds: float) -> str:
    run = subject.runner(spelling)
    repeat(run, 0.3)
    rate, full = repeat(run, 0.3), draw(run, 0.8)
    with setting(subject, "thermal_headroom_c", HEADROOM_C):
        run()
        pace = repeat(run, 0.3) / rate
    if full - idle < LEAST_SPAN_WATTS:
        return f"{pace:.2f} | {full:.0f} | |"
    budget = round((idle + full) / 2)
    with setting(subject, "power_budget_watts", budget):
        return f"{pace:.2f} | {full:.0f} | {budget} | {draw(run, seconds):.0f}"


def main() -> None:
    parser = parser_for("everyday.budgets", __doc__)
    parser.add_argument("--seconds", type=float, default=6, help="to run under a power budget")
    arguments, idle = parser.parse_args(), 0.0
    print(
        "| Job | Device | Ledger, MB | Card, MB | Pace when hot | Free, W | Budget, W | Held, W |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for data, jobs in chosen(arguments.jobs or NAMES, arguments.smoke):
        subject = Subject(data, "gpu")
        idle = idle or draw(lambda: time.sleep(0.1), 1)
        with subject.db:
            for name, job in jobs.items():
                spelling = next(iter(job.spellings.values()))
                held = memory(subject, job, spelling)
                paced = power_and_heat(subject, spelling, idle, arguments.seconds)
                print(f"| {name} | {held} | {paced} |", flush=True)
    print(f"\nThe open card draws {idle:.0f} W when idle.")


if __name__ == "__main__":
    main()
