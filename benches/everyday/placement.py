"""B10 over whole queries: `auto`, never calibrated, against the better forced device."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from report import figure

from .catalogue import NAMES, chosen, parser_for
from .job import Job
from .measure import Subject, check
from .timing import Timer, settled

ALLOWED_FACTOR, ALLOWED_MS = 1.25, 0.2
RIVAL = """
import torch
a = torch.rand(8192, 8192, device="cuda")
(a @ a).sum().item()
print(flush=True)
while True:
    a @ a
"""


@dataclass(frozen=True)
class Case:
    name: str
    auto_ms: float
    cpu_ms: float
    gpu_ms: float

    @property
    def ratio(self) -> float:
        return max(self.auto_ms - ALLOWED_MS, 0) / min(self.cpu_ms, self.gpu_ms)

    @property
    def line(self) -> str:
        times = map(figure, (self.cpu_ms, self.gpu_ms, self.auto_ms))
        return f"| {self.name} | {' | '.join(times)} | {self.ratio:.2f} |"


@contextmanager
def busy_card() -> Iterator[None]:
    """Another process multiplies matrices on the card without a pause."""
    with subprocess.Popen([sys.executable, "-c", RIVAL], stdout=subprocess.PIPE) as rival:
        try:
            if not (rival.stdout and rival.stdout.readline()):
                raise SystemExit("--busy needs PyTorch with CUDA")
            yield
        finally:
            rival.kill()


def time_on(device: str, subject: Subject, job: Job, timer: Timer) -> float:
    """The milliseconds of the job's first spelling, once it has settled."""
    subject.db.sql(f"SET compute.device = '{device}'")
    run, start = subject.runner(next(iter(job.spellings.values()))), subject.latest_decision()
    timer.warm_up(run, lambda: device != "auto" or subject.used_gpu_since(start))
    times, result = timer(run)
    if device == "auto":
        check(job, result)
    return settled(times)


def compare(subject: Subject, jobs: dict[str, Job], timer: Timer, is_busy: bool) -> list[Case]:
    if is_busy:
        # `auto` first learns the card's times while it is free.
        for job in jobs.values():
            time_on("auto", subject, job, timer)
    with busy_card() if is_busy else nullcontext():
        # `auto` goes first, so that the forced runs teach it nothing.
        times = [
            [time_on(device, subject, job, timer) for job in jobs.values()]
            for device in ("auto", "cpu", "gpu")
        ]
    return [Case(name, *own) for name, *own in zip(jobs, *times, strict=True)]


def main() -> None:
    parser = parser_for("everyday.placement", __doc__)
    parser.add_argument("--seconds", type=float, default=0.6, help="to time each device for")
    parser.add_argument("--busy", action="store_true", help="have PyTorch keep the card busy")
    arguments, cases = parser.parse_args(), []
    timer = Timer(6, arguments.seconds, 60, warm_up_s=0 if arguments.smoke else 4)
    print("| Job | CPU, ms | GPU, ms | auto, ms | Over the better |\n|---|--:|--:|--:|--:|")
    for data, jobs in chosen(arguments.jobs or NAMES, arguments.smoke):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            subject = Subject(data, "auto", opens_gpu=False)
            with subject.db:
                for case in compare(subject, jobs, timer, arguments.busy):
                    print(case.line, flush=True)
                    cases.append(case)
    print(f"\nB10 is met in {sum(it.ratio <= ALLOWED_FACTOR for it in cases)} of {len(cases)}.")


if __name__ == "__main__":
    main()
