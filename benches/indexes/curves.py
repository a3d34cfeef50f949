"""Speed against recall as an SVG chart, with a panel for one query and one for many."""

import math
from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from .common import QUERIES

LEFT, TOP, WIDE, HIGH, GAP = 70, 60, 330, 240, 90
LEAST_RECALL = 0.75
COLOURS = ("seagreen", "darkorange", "royalblue")


class Point(NamedTuple):
    recall: float
    one_ms: float
    many_ms: float


Curves = dict[str, list[Point]]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "black") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def panel(left: int, title: str, lines: list[list[tuple[float, float]]]) -> Iterator[str]:
    """Each line has recalls and queries a second, which are drawn on a logarithmic axis."""
    powers = [math.log10(rate) for line in lines for _, rate in line]
    least, most = math.floor(min(powers)), math.floor(max(powers)) + 1

    def x(recall: float) -> int:
        return round(left + (recall - LEAST_RECALL) / (1 - LEAST_RECALL) * WIDE)

    def y(rate: float) -> int:
        return round(TOP + (most - math.log10(rate)) / (most - least) * HIGH)

    yield text(left + WIDE / 2, TOP - 12, title)
    for rate in (10**power for power in range(least, most + 1)):
        yield f'<path d="M{left} {y(rate)}h{WIDE}" stroke="gainsboro"/>'
        yield text(left - 6, y(rate) + 4, f"{rate:,}", "end")
    for recall in (0.8, 0.9, 0.95, 1):
        yield f'<path d="M{x(recall)} {TOP}v{HIGH}" stroke="gainsboro"/>'
        yield text(x(recall), TOP + HIGH + 18, str(recall))
    for line, colour in zip(lines, COLOURS, strict=False):
        points = " ".join(f"{x(recall)},{y(rate)}" for recall, rate in line)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'


def draw(curves: Curves) -> str:
    one = [[(it.recall, 1e3 / it.one_ms) for it in own] for own in curves.values()]
    many = [[(it.recall, 1e3 * QUERIES / it.many_ms) for it in own] for own in curves.values()]
    width, bottom = LEFT + 2 * WIDE + GAP + 20, TOP + HIGH + 44
    named = enumerate(zip(curves, COLOURS, strict=False))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 12}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, 20, "Queries a second against recall, on the CPU"),
        *panel(LEFT, "One query at a time", one),
        *panel(LEFT + WIDE + GAP, f"{QUERIES:,} queries at once", many),
        *(text(width / 2 + 130 * (at - 1), bottom, name, colour=it) for at, (name, it) in named),
    ]
    return "\n".join([*parts, "</svg>\n"])
