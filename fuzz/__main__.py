"""The command line. See docs/fuzzing.md."""

import argparse
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, islice, repeat, zip_longest

from . import campaign, cluster
from .cases import STATEMENTS_PER_DATASET
from .isolation import PROCESSES
from .judge import FAULTS, Judgement, Verdict
from .options import positive

MOST_REFUSED = 0.02
_REASONS_SHOWN = 20

Tally = dict[Judgement, list[int]]
"""The indexes of the cases that got each judgement."""


def main() -> int:
    options = _parser().parse_args()
    started = time.monotonic()
    end = options.start + options.statements
    cuts = range(options.start, end, STATEMENTS_PER_DATASET)
    batches = [range(it, min(it + STATEMENTS_PER_DATASET, end)) for it in cuts]
    tally: Tally = defaultdict(list)
    shared = (options.seed, options.timeout)
    with (
        cluster.workers(options.workers, options.kill),
        ProcessPoolExecutor(options.jobs, PROCESSES, campaign.start, shared) as pool,
    ):
        for batch, judgements in zip(batches, pool.map(campaign.survey, batches), strict=True):
            for index, judgement in zip(batch, judgements, strict=True):
                tally[judgement].append(index)
            if sys.stderr.isatty():
                print(batch.stop - options.start, end="\r", file=sys.stderr)
        seconds = time.monotonic() - started

        shapes = set()
        examples = _examples(tally, options.show, options.findings)
        for finding in pool.map(campaign.explain, examples, repeat(not options.no_shrink)):
            if finding.shape not in shapes:
                shapes.add(finding.shape)
                print(finding.text, end="\n\n", flush=True)

    print(f"{options.statements} statements of seed {options.seed} in {seconds:.0f} s")
    _summarise(tally, options.statements)
    is_faulty = any(_count(tally, it) for it in FAULTS)
    return int(is_faulty or _count(tally, Verdict.REFUSED) > MOST_REFUSED * options.statements)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m fuzz", epilog="See docs/fuzzing.md.")
    add = parser.add_argument
    add("--seed", type=int, default=0, help="with an index, it determines a case")
    add("--statements", type=positive, default=1000, help="how many to run")
    add("--start", type=int, default=0, help="the index of the first")
    add("--jobs", type=positive, default=1, help="how many to run at once")
    add("--timeout", type=positive, default=30, help="the seconds that count as a hang")
    add("--findings", type=int, default=20, help="the most cases to shrink and print")
    add("--no-shrink", action="store_true", help="print cases as they were generated")
    verdicts = ", ".join(it.value for it in Verdict)
    add(
        "--show",
        type=Verdict,
        nargs="+",
        default=list(FAULTS),
        metavar="VERDICT",
        help=f"the cases to print, of: {verdicts}",
    )
    cluster.add_options(parser)
    return parser


def _examples(tally: Tally, verdicts: list[Verdict], most: int) -> list[tuple[int, Judgement]]:
    """One case for each error message, and wrong answers, which have none, in between."""
    groups = []
    for judgement, indexes in tally.items():
        if judgement.verdict in verdicts:
            has_message = judgement.verdict not in (Verdict.DIFFERS, Verdict.DUCKDB_WRONG)
            groups.append([(it, judgement) for it in (indexes[:1] if has_message else indexes)])
    in_turn = filter(None, chain.from_iterable(zip_longest(*groups)))
    return list(islice(in_turn, max(most, 0)))


def _count(tally: Tally, verdict: Verdict) -> int:
    return sum(len(indexes) for it, indexes in tally.items() if it.verdict is verdict)


def _summarise(tally: Tally, total: int) -> None:
    for verdict in Verdict:
        count = _count(tally, verdict)
        print(f"{count:8} {count / total:7.2%}  {verdict.value}")
        reasons = [it for it in tally if it.verdict is verdict and it.reason]
        for it in sorted(reasons, key=lambda it: -len(tally[it]))[:_REASONS_SHOWN]:
            print(f"{len(tally[it]):20}  {it.reason} (first at {tally[it][0]})")


if __name__ == "__main__":
    sys.exit(main())
