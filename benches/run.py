"""Runs gemmdb and its peers side by side, checks every answer, and prints a table of ratios."""

import argparse
import os
import tempfile
from pathlib import Path

import dense
import graphs
import harness
import join_product
import search
import sparse
import storage
from harness import Row, Worker, optional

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
    "shapes": dense.odd_shapes,
    "widths": sparse.other_widths,
    "load": storage.load,
    "commits": storage.commits,
}
BUILT_WORKER = Path(__file__).resolve().parents[1] / "target" / "release" / "gemmdb-bench"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def table_line(row: Row) -> str:
    ratio, reach = "", "" if row.reach is None else f"{row.reach:g}"
    if row.ours_ms is not None and row.peer_ms is not None:
        ratio = figure(row.peer_ms / row.ours_ms)
        if row.reach is not None and row.peer_ms / row.ours_ms < row.reach:
            reach += ", missed"
    ours = "no GPU" if row.ours_ms is None else figure(row.ours_ms)
    peer = "absent" if row.peer_ms is None else figure(row.peer_ms)
    return f"| {' | '.join([row.workload, ours, row.peer, peer, ratio, reach, row.note])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--worker", type=Path, default=BUILT_WORKER, help="the gemmdb-bench binary")
    parser.add_argument(
        "--smoke", action="store_true", help="tiny sizes, run once, to test the harness"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")
    if not arguments.worker.is_file():
        parser.error(f"{arguments.worker} is missing; build it with cargo build --release")

    if arguments.smoke:
        harness.LEAST_RUNS, harness.LEAST_MS = 1, 0

    with tempfile.TemporaryDirectory() as folder:
        # The worker calibrates afresh, and leaves the user's own measurements alone.
        os.environ["XDG_CACHE_HOME"] = folder
        worker = Worker(arguments.worker.resolve(), Path(folder))
        worker.open_gpu()
        peers = {name: optional(name) for name in ("torch", "duckdb", "faiss", "numpy", "scipy")}
        versions = [f"{name} {getattr(peers[name], '__version__', 'absent')}" for name in peers]
        print(f"GPU: {worker.gpu or 'none'}. CPUs: {os.cpu_count()}. {', '.join(versions)}.\n")
        print("| Workload | gemmdb, ms | Peer | Peer, ms | Ratio | Target | Notes |")
        print("|---|--:|---|--:|--:|--:|---|")
        for name in arguments.workloads or WORKLOADS:
            for row in WORKLOADS[name](worker, 64 if arguments.smoke else 1):
                print(table_line(row), flush=True)
        worker.close()


if __name__ == "__main__":
    main()
