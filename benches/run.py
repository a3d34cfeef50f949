"""Runs gemmdb and its peers side by side, checks every answer, and prints a table of ratios."""

import argparse
import os
import tempfile
from pathlib import Path

import chart
import dense
import frontends
import graphs
import grids
import harness
import join_product
import learning
import parameters
import report
import search
import sparse
import storage
from harness import Worker, optional
from report import Results

WORKLOADS = {
    "B1": dense.b1,
    "B2": dense.b2,
    "B3": dense.b3,
    "B4": sparse.b4,
    "B5": sparse.b5,
    "B6": join_product.b6,
    "B7": search.b7,
    "B8": search.b8,
    "B9": dense.b9,
    "B11": graphs.b11,
    "B12": graphs.b12,
    "path": graphs.path,
    "stencil": grids.seven_points,
    "train": learning.training,
    "random": learning.random_products,
    "shapes": dense.odd_shapes,
    "widths": sparse.other_widths,
    "scale": sparse.ten_times,
    "tiny": parameters.tiny_search,
    "ids": parameters.list_of_ids,
    "startup": frontends.startup,
    "load": storage.load,
    "commits": storage.commits,
}
BUILT_WORKER = Path(__file__).resolve().parents[1] / "target" / "release" / "gemmdb-bench"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    add("--worker", type=Path, default=BUILT_WORKER, help="gemmdb-bench, with gemmdb beside it")
    add("--smoke", action="store_true", help="tiny sizes, run once, to test the harness")
    add("--save", type=Path, metavar="FILE.json", help="keep the results, as a baseline")
    add("--baseline", type=Path, metavar="FILE.json", help="compare, and fail on a regression")
    add("--tolerance", type=float, default=1.25, help="how many times slower is a regression")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the headline ratios")
    add("--results", type=Path, metavar="FILE.json", help="take saved results, and run nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")
    if not arguments.results and not arguments.worker.is_file():
        parser.error(f"{arguments.worker} is missing; build it with cargo build --release")
    return arguments


def measure(arguments: argparse.Namespace) -> Results:
    if arguments.smoke:
        harness.LEAST_RUNS, harness.LEAST_MS = 1, 0
    with tempfile.TemporaryDirectory() as folder:
        # The worker calibrates afresh, and leaves the user's own measurements alone.
        os.environ["XDG_CACHE_HOME"] = folder
        worker = Worker(arguments.worker.resolve(), Path(folder))
        worker.open_gpu()
        peers = {name: optional(name) for name in ("torch", "duckdb", "faiss", "numpy", "scipy")}
        versions = [f"{name} {getattr(peers[name], '__version__', 'absent')}" for name in peers]
        machine = f"GPU: {worker.gpu or 'none'}. CPUs: {os.cpu_count()}. {', '.join(versions)}."
        results = Results(machine, [])
        print(report.table_head(machine))
        for name in arguments.workloads or WORKLOADS:
            for row in WORKLOADS[name](worker, 64 if arguments.smoke else 1):
                print(report.table_line(row), flush=True)
                results.rows.append(row)
                if arguments.save:
                    results.save(arguments.save)
        worker.close()
    return results


def main() -> None:
    arguments = parse_arguments()
    baseline = arguments.baseline and Results.load(arguments.baseline)
    if arguments.results:
        results = Results.load(arguments.results)
        print(report.table_head(results.machine), *map(report.table_line, results.rows), sep="\n")
    else:
        results = measure(arguments)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(results), encoding="utf-8")
    if baseline and not report.compare(results, baseline, arguments.tolerance):
        raise SystemExit("some workloads are slower than the baseline")


if __name__ == "__main__":
    main()
