"""The command line. See docs/fuzzing.md."""

import argparse
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, islice, repeat, zip_longest

import gemmdb

from .. import cluster
from ..isolation import PROCESSES
from ..options import positive
from . import campaign, summary
from .campaign import Campaign, Finding
from .cases import KINDS, QUERIES_PER_DATASET
from .engine import Mode
from .judge import FAULTS, Verdict

_NO_KERNEL = "no-kernel"


def main() -> int:
    options = _options()
    started, end = time.monotonic(), options.start + options.queries
    cuts = range(options.start, end, QUERIES_PER_DATASET)
    batches = [range(it, min(it + QUERIES_PER_DATASET, end)) for it in cuts]
    shared = Campaign(options.seed, tuple(options.kinds), options.gpu_share, options.timeout)
    findings: list[Finding] = []
    with (
        cluster.workers(options.workers, options.kill),
        ProcessPoolExecutor(options.jobs, PROCESSES, campaign.start, (shared,)) as pool,
    ):
        surveys = [pool.submit(campaign.survey, it) for it in batches]
        for survey in surveys:
            is_late = options.seconds and time.monotonic() - started > options.seconds
            if is_late and not surveys[-1].done():
                for it in reversed(surveys):
                    it.cancel()
            if not survey.cancelled():
                findings += survey.result()
            if sys.stderr.isatty():
                print(len(findings), end="\r", file=sys.stderr)
        seconds = time.monotonic() - started

        examples = _examples(findings, options.show, options.findings)
        for text in pool.map(campaign.explain, examples, repeat(not options.no_shrink)):
            print(text, end="\n\n", flush=True)

    if not findings:
        sys.exit("none of these queries is of such a kind")
    print(f"{len(findings)} queries of seed {options.seed} in {seconds:.0f} s")
    print(*summary.lines(findings), sep="\n", flush=True)
    if complaints := "; ".join(summary.complaints(findings, options.least_kernel)):
        print(f"\nFailed: {complaints}.")
    return int(bool(complaints))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m fuzz.tensors", epilog="See docs/fuzzing.md.")
    add = parser.add_argument
    add("--seed", type=int, default=0, help="with an index, it determines a case")
    add("--queries", type=positive, default=1000, help="how many to generate")
    add("--start", type=int, default=0, help="the index of the first")
    add("--kinds", nargs="+", default=[], choices=[*KINDS, "pairs"], help="run only these")
    add("--jobs", type=positive, default=1, help="how many to run at once")
    add("--seconds", type=positive, help="start on no further data set after this long")
    add("--gpu-share", type=_share, default=1, help="the share that also runs on the GPU")
    add("--least-kernel", type=_share, default=0.95, help="the share that must reach a kernel")
    add("--timeout", type=positive, default=30, help="the seconds that count as a hang")
    add("--findings", type=int, default=10, help="the most cases to shrink and print")
    add("--no-shrink", action="store_true", help="print cases with all their rows")
    shown, faults = [*(it.value for it in Verdict), _NO_KERNEL], [it.value for it in FAULTS]
    add("--show", nargs="+", choices=shown, default=faults, help="the cases to print")
    cluster.add_options(parser)
    options = parser.parse_args()
    if options.gpu_share:
        try:
            with gemmdb.connect() as database:
                database.sql(Mode.GPU.value)
        except gemmdb.Error as error:
            parser.error(f"{error}; --gpu-share 0 runs without a GPU")
    return options


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def _examples(findings: list[Finding], shown: list[str], most: int) -> list[Finding]:
    """The shortest queries, in turn from each kind and judgement."""
    groups = defaultdict(list)
    for it in sorted(findings, key=lambda it: it.length):
        lacks_kernel = it.reach and not (it.reach.has_kernel or it.reach.is_blank)
        if it.judgement.verdict.value in shown or lacks_kernel and _NO_KERNEL in shown:
            groups[it.kind, it.judgement].append(it)
    return list(islice(filter(None, chain(*zip_longest(*groups.values()))), max(most, 0)))


if __name__ == "__main__":
    sys.exit(main())
