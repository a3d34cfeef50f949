"""Measurements as lines of progress, as a Markdown table and as JSON."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from textwrap import indent
from typing import Any

from harness import Row
from report import figure

from .measure import Measurement

MOST_MEMORY = 2
PHASES = ("actual", "upload", "kernel", "download")


@dataclass
class Outcome:
    name: str
    title: str
    peer: Measurement | None
    spellings: list[Measurement]

    @property
    def slowest(self) -> Measurement:
        return max(self.spellings, key=lambda it: (bool(it.fault), it.ms))

    @property
    def row(self) -> Row:
        peer_ms = self.peer.ms if self.peer and not self.peer.fault else None
        return Row(self.title, self.slowest.ms, "PyTorch", peer_ms, note=self.slowest.fault)

    @property
    def memory_ratio(self) -> float:
        return max(it.memory_ratio for it in self.spellings)

    @property
    def has_fault(self) -> bool:
        return any(it and it.fault for it in (self.peer, *self.spellings))


def time_of(found: Measurement) -> str:
    return found.fault.partition(":")[0] or figure(found.ms)


def by_kernel(found: Measurement) -> dict[str, list[dict[str, Any]]]:
    calls = defaultdict(list)
    for decision in found.decisions:
        calls[f"{decision['device']} {decision['kernel']}"].append(decision)
    return calls


def progress(name: str, found: Measurement) -> Iterator[str]:
    notes = [found.fault] if found.fault else [f"first {figure(found.first_ms)} of {found.runs}"]
    if found.host_bytes:
        host, card = found.host_bytes / 1e6, found.card_bytes / 1e6
        kernels = [f"{kernel} ×{len(calls)}" for kernel, calls in by_kernel(found).items()]
        notes += [f"host {host:.0f} MB, card {card:.0f}", ", ".join(kernels) or "no kernel"]
    yield f"{name:17}{found.label:18}{time_of(found):>9}  {'; '.join(notes)}"
    if found.plan:
        for kernel, calls in by_kernel(found).items():
            spent = (f"{it} {sum(call[f'{it}_ms'] or 0 for call in calls):.2f}" for it in PHASES)
            yield f"    {kernel}, {calls[-1]['shape']}: {', '.join(spent)}; {calls[-1]['reason']}"
        yield indent(found.plan, "    ")


def markdown(machine: str, outcomes: list[Outcome]) -> str:
    lines = [
        f"{machine}\n",
        "| Job | gemmdb, ms | PyTorch, ms | Ratio | Memory | Each spelling, ms |",
        "|---|--:|--:|--:|--:|---|",
    ]
    for it in outcomes:
        ratio = "" if it.row.ratio is None else figure(it.row.ratio)
        memory = f"{it.memory_ratio:.2f}{', over' if it.memory_ratio > MOST_MEMORY else ''}"
        cells = (
            it.title,
            time_of(it.slowest),
            time_of(it.peer) if it.peer else "absent",
            f"under {ratio}" if ratio and it.slowest.fault else ratio,
            memory if it.memory_ratio else "",
            "; ".join(f"{spelling.label} {time_of(spelling)}" for spelling in it.spellings),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, "", " ".join(summary(outcomes))]) + "\n"


def summary(outcomes: list[Outcome]) -> Iterator[str]:
    if ratios := {it.name: it.row.ratio for it in outcomes if it.row.ratio}:
        mean, worst = (
            statistics.geometric_mean(ratios.values()),
            min(ratios, key=ratios.__getitem__),
        )
        yield f"The geometric mean over {len(ratios)} jobs is {figure(mean)}."
        yield f"The worst is `{worst}`, at {figure(ratios[worst])}."
    if failed := [f"`{it.name}`" for it in outcomes if it.slowest.fault]:
        yield f"A spelling failed, and counts as the limit on time, in {', '.join(failed)}."
    if large := [f"`{it.name}`" for it in outcomes if it.memory_ratio > MOST_MEMORY]:
        yield f"Memory is over {MOST_MEMORY} times the inputs and result in {', '.join(large)}."


def as_json(machine: str, outcomes: list[Outcome]) -> str:
    """`run.py --results` reads this too, to compare it with a baseline."""
    rows, jobs = [asdict(it.row) for it in outcomes], [asdict(it) for it in outcomes]
    return json.dumps({"machine": machine, "rows": rows, "jobs": jobs}, indent=1) + "\n"
