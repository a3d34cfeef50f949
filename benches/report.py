"""Rows of results as a table, as a baseline on disk, and beside an earlier baseline."""

import dataclasses
import json
from pathlib import Path

from harness import Row

# Less than this is within the noise of the clock and the scheduler.
NOTICEABLE_MS = 0.05


@dataclasses.dataclass
class Results:
    machine: str
    rows: list[Row]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        try:
            saved = json.loads(path.read_text())
            return cls(saved["machine"], [Row(**row) for row in saved["rows"]])
        except (OSError, ValueError, KeyError, TypeError) as cause:
            raise SystemExit(f"cannot read results from {path}: {cause!r}") from None


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def table_head(machine: str) -> str:
    return (
        f"{machine}\n\n| Workload | gemmdb, ms | Peer | Peer, ms | Ratio | Target | Notes |\n"
        "|---|--:|---|--:|--:|--:|---|"
    )


def table_line(row: Row) -> str:
    ratio, reach = "", "" if row.reach is None else f"{row.reach:.3g}"
    if row.ratio is not None:
        ratio = figure(row.ratio)
        if row.reach is not None and row.ratio < row.reach:
            reach += ", missed"
    ours = "no GPU" if row.ours_ms is None else figure(row.ours_ms)
    peer = ("absent" if row.peer else "") if row.peer_ms is None else figure(row.peer_ms)
    return f"| {' | '.join([row.workload, ours, row.peer, peer, ratio, reach, row.note])} |"


def compare(now: Results, baseline: Results, tolerance: float) -> bool:
    """Prints gemmdb's times beside the baseline's, and returns whether none has regressed."""
    times, earlier = (
        {row.workload: row.ours_ms for row in results.rows if row.ours_ms}
        for results in (now, baseline)
    )
    if not times.keys() & earlier.keys():
        raise SystemExit("the baseline has none of these workloads")
    if now.machine != baseline.machine:
        print(f"\nThe baseline is from another setup. {baseline.machine}")
    print("\n| Workload | Baseline, ms | Now, ms | Change |\n|---|--:|--:|---|")
    holds = True
    for workload, ms in times.items():
        if before := earlier.get(workload):
            is_slower = ms > max(before * tolerance, before + NOTICEABLE_MS)
            change = f"{ms / before - 1:+.0%}{', a regression' if is_slower else ''}"
            print(f"| {workload} | {figure(before)} | {figure(ms)} | {change} |")
            holds &= not is_slower
    return holds
