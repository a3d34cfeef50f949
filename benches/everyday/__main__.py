"""Times the everyday jobs against PyTorch. Run it in benches/, as `python -m everyday`."""

import argparse
import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gemmdb
from harness import cuda_torch, optional

from . import further, tables
from .catalogue import JOBS, chosen, names_of, parser_for
from .job import Peer
from .measure import Subject, measure_peer
from .tables import Outcome
from .timing import Timer


def parse_arguments() -> argparse.Namespace:
    parser = parser_for("everyday", __doc__)
    add = parser.add_argument
    add("--further", action="store_true", help="by default, run the ten further jobs instead")
    add("--device", choices=("auto", "cpu", "gpu"), default="auto", help="cpu holds for both sides")
    add("--seconds", type=float, default=1.2, help="about the most to spend on a spelling")
    add("--limit", type=float, default=3, help="the seconds after which one run is interrupted")
    add("--explain", action="store_true", help="print each plan, and the phases of its kernels")
    add("--no-peer", action="store_true", help="leave PyTorch out")
    add("--save", type=Path, metavar="FILE.json", help="keep every measurement")
    add("--table", type=Path, metavar="FILE.md", help="keep the table")
    arguments = parser.parse_args()
    if not (arguments.seconds > 0 and arguments.limit > 0):
        parser.error("--seconds and --limit must be positive")
    arguments.jobs = arguments.jobs or names_of(further.JOBS if arguments.further else JOBS)
    return arguments


def find_torch(arguments: argparse.Namespace) -> Any:
    if arguments.no_peer:
        return None
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    return optional("torch") if arguments.device == "cpu" else cuda_torch()


def describe_machine(device: str, torch: Any) -> str:
    with gemmdb.connect() as db:
        gpus = [name for (name,) in db.sql("SELECT name FROM system.devices WHERE device = 'gpu'")]
    peer = f"torch {torch.__version__}" if torch else "no torch"
    return f"GPU: {', '.join(gpus) or 'none'}. CPUs: {os.cpu_count()}. On `{device}`; {peer}."


def measure(arguments: argparse.Namespace, torch: Any) -> Iterator[Outcome]:
    timer = Timer(12, arguments.seconds, arguments.limit, warm_up_s=4)
    if arguments.smoke:
        timer = Timer(1, 0, 60)
    # The peer's first call may load its libraries, and the table has no ratio without it.
    peer_timer = Timer(timer.runs, timer.budget_s, 60)
    for data, jobs in chosen(arguments.jobs, arguments.smoke):
        subject = Subject(data, arguments.device)
        peer = torch and Peer(torch, "cpu" if arguments.device == "cpu" else "cuda")
        with subject.db:
            for name, job in jobs.items():
                outcome = Outcome(name, job.title, None, [])
                if peer:
                    outcome.peer = measure_peer(job, peer, peer_timer)
                    print(*tables.progress(outcome.name, outcome.peer), flush=True)
                for label, sql in job.spellings.items():
                    outcome.spellings.append(found := subject.measure(job, label, timer))
                    if arguments.explain:
                        found.plan = subject.explain(sql, timer.limit_s)
                    print(*tables.progress(outcome.name, found), sep="\n", flush=True)
                yield outcome


def main() -> None:
    arguments = parse_arguments()
    torch, outcomes = find_torch(arguments), []
    with tempfile.TemporaryDirectory() as folder:
        # `auto` starts from nothing, and leaves the user's own measurements alone.
        os.environ["XDG_CACHE_HOME"] = folder
        machine = describe_machine(arguments.device, torch)
        for outcome in measure(arguments, torch):
            outcomes.append(outcome)
            if arguments.save:
                arguments.save.write_text(tables.as_json(machine, outcomes))
            if arguments.table:
                arguments.table.write_text(tables.markdown(machine, outcomes), encoding="utf-8")
    print(f"\n{tables.markdown(machine, outcomes)}", end="", flush=True)
    if any(it.has_fault for it in outcomes):
        raise SystemExit("some spellings failed")


if __name__ == "__main__":
    main()
