"""The headline ratios as an SVG chart, on a logarithmic axis."""

import math
from html import escape

from report import Results, figure

WIDTH, LINE, TOP = 860, 24, 52
BARS = (470, 800)


def draw(results: Results) -> str:
    bars = [(row, row.ratio) for row in results.rows if row.headline and row.ratio]
    if not bars:
        raise SystemExit("there is nothing to draw: no headline workload ran beside its peer")
    logarithms = [0.0, *(math.log10(ratio) for _, ratio in bars)]
    least, most = math.floor(min(logarithms)), math.floor(max(logarithms)) + 1
    bottom = TOP + LINE * len(bars)

    def x(ratio: float) -> int:
        return round(BARS[0] + (math.log10(ratio) - least) / (most - least) * (BARS[1] - BARS[0]))

    def text(left: int, y: int, anchor: str, words: str) -> str:
        return f'<text x="{left}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH // 2, 20, "middle", "Speed against each peer; above 1× gemmdb is faster"),
        text(WIDTH // 2, 38, "middle", results.machine.split(". torch")[0]),
    ]
    for tick in (10.0**power for power in range(least, most + 1)):
        colour = "black" if tick == 1 else "gainsboro"
        parts.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x(tick), bottom + 18, "middle", f"{tick:g}×"))
    for line, (row, ratio) in enumerate(bars):
        y, (left, right) = TOP + LINE * line, sorted((x(1), x(ratio)))
        colour = "seagreen" if ratio >= 1 else "darkorange"
        parts += [
            text(BARS[0] - 10, y + 16, "end", f"{row.headline} ({row.peer})"),
            f'<rect x="{left}" y="{y + 4}" width="{right - left}" height="16" fill="{colour}"/>',
            text(right + 6, y + 16, "start", f"{figure(ratio)}×"),
        ]
    return "\n".join([*parts, "</svg>\n"])
