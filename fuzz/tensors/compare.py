"""Whether two answers are the same, but for the order of sums and the choice among ties."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ..outcomes import Rows, comparable
from .composer import Query

Row = tuple[object, ...]


def unmatched(query: Query, expected: Rows, found: Rows) -> tuple[Rows, Rows]:
    """The rows of each answer that the other lacks."""
    if query.is_ordered and len(expected) == len(found):
        pairs = zip(expected, found, strict=True)
        differing = [(a, b) for a, b in pairs if _gap(a, b, query.errors) > 1]
        return [a for a, _ in differing], [b for _, b in differing]

    def key(row: Row) -> object:
        return comparable([it for it, error in zip(row, query.errors, strict=True) if not error])

    # A join can repeat a row thousands of times, so each is compared once for all its copies.
    waiting = defaultdict(list)
    for copies in _copies(expected):
        waiting[key(copies[0])].append(copies)
    extra: Rows = []
    for copies in _copies(found):
        alike = [it for it in waiting[key(copies[0])] if it]
        gaps = [_gap(it[0], copies[0], query.errors) for it in alike]
        for gap, other in sorted(zip(gaps, alike, strict=True), key=lambda it: it[0]):
            if gap <= 1:
                count = min(len(copies), len(other))
                del copies[:count], other[:count]
        extra += copies
    return [row for alike in waiting.values() for copies in alike for row in copies], extra


def _copies(rows: Rows) -> list[Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[repr(row)].append(row)
    return list(groups.values())


def by_score(rows: Rows, candidates: Rows) -> Rows:
    """The rows with a score for their second column, if they are candidates and do not repeat."""
    scores = {row[:2]: row[2] for row in candidates}
    counts = Counter(row[:2] for row in rows)
    return [
        (row[0], ("tied at", scores[row[:2]]), *row[2:])
        if row[:2] in scores and counts[row[:2]] == 1
        else row
        for row in rows
    ]


def _gap(a: Row, b: Row, errors: Sequence[float]) -> float:
    """The largest difference, as a share of what is allowed. Both sides have their error."""
    return max(_share(x, y, 2 * error) for x, y, error in zip(a, b, errors, strict=True))


def _share(a: Any, b: Any, allowed: float) -> float:
    if comparable(a) == comparable(b):
        return 0
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return max(_share(x, y, allowed) for x, y in zip(a, b, strict=True))
    if allowed and isinstance(a, float) and isinstance(b, float) and math.isfinite(a - b):
        return abs(a - b) / allowed
    return math.inf
