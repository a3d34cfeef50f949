import argparse
from pathlib import Path

import gemmdb
import numpy as np
import report

from . import __doc__ as about
from . import approximate, clusters, curves, keywords, recall

ON_CPU, ON_GPU = ["approx", "kmeans", "bm25"], ["approx-gpu", "kmeans-gpu"]


def main() -> None:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("names", nargs="*", help=f"of {', '.join([*ON_CPU, *ON_GPU, 'recall'])}")
    parser.add_argument("--rows", type=int, default=1_000_000, help="at least 1,000")
    parser.add_argument("--chart", type=Path, help="an SVG file for the curves of approx")
    parser.add_argument("--vectors", type=Path, nargs="*", default=[], help=".npy files for recall")
    arguments = parser.parse_args()
    names, rows = arguments.names or ON_CPU, arguments.rows
    if rows < 1000:
        parser.error("--rows must be at least 1,000")
    if unknown := set(names) - {*ON_CPU, *ON_GPU, "recall"}:
        parser.error(f"there is no benchmark {min(unknown)}")

    lines: curves.Curves = {}
    timed = {
        "approx": lambda db: approximate.on_cpu(db, rows, lines),
        "approx-gpu": lambda db: approximate.on_gpu(db, 10 * rows),
        "kmeans": lambda db: clusters.measure(db, rows, on_gpu=False),
        "kmeans-gpu": lambda db: clusters.measure(db, rows, on_gpu=True),
        "bm25": lambda db: keywords.measure(db, rows),
    }
    if timed.keys() & names:
        print(report.table_head(f"{rows:,} rows."))
    for name in filter(timed.__contains__, names):
        with gemmdb.connect() as db:
            db.sql(f"SET compute.device = '{'gpu' if name in ON_GPU else 'cpu'}'")
            for row in timed[name](db):
                print(report.table_line(row), flush=True)
        if arguments.chart and name == "approx":
            arguments.chart.write_text(curves.draw(lines))
    if "recall" in names:
        given = {path.stem: np.load(path) for path in arguments.vectors}
        with gemmdb.connect() as db:
            for line in recall.table(db, rows, given):
                print(line, flush=True)


main()
