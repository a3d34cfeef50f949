"""Comparisons with an f64 reference, which allow for a near tie that f32 may decide otherwise."""

import numpy as np
from harness import Array

# Well above any order of summation in f32, and well below tf32.
TOLERANCE = 1e-5
SAMPLED_ROWS = 2000


def require(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


def sample(rows: int) -> Array:
    """The first, the last and some random rows."""
    return np.array([0, rows - 1, *np.random.default_rng(1).integers(rows, size=SAMPLED_ROWS)])


def by_id(rows: int, ids: Array, values: Array) -> Array:
    """The values in the order of their ids, which must be those from 0 to `rows`, once each."""
    require(len(ids) == rows, f"{len(ids):,} rows instead of {rows:,}")
    require((np.bincount(ids, minlength=rows) == 1).all(), "an id is missing or repeated")
    ordered = np.empty_like(values)
    ordered[ids] = values
    return ordered


def by_group(groups: int, size: int, keys: Array, values: Array) -> Array:
    """A row of `size` values for each key from 0 to `groups`."""
    counts = np.bincount(keys, minlength=groups)
    require(counts.tolist() == [size] * groups, f"a group does not have {size} rows")
    return values[np.argsort(keys, kind="stable")].reshape(groups, size)


def close(found: Array, expected: Array, tolerance: float = TOLERANCE) -> None:
    require(found.shape == expected.shape, f"the shape is {found.shape}, not {expected.shape}")
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    require(error < tolerance, f"the relative error is {error:.2g}")


def highest(ids: Array, scores: Array, k: int, is_ordered: bool = True) -> None:
    """`ids` are the positions of the k highest scores. A row that is ruled out scores -inf."""
    require(len(ids) == len(set(ids.tolist())) == k, f"the answer is not {k} different rows")
    expected = np.sort(np.partition(scores, -k)[-k:])
    found = scores[ids][::-1] if is_ordered else np.sort(scores[ids])
    is_close = np.abs(found - expected) <= TOLERANCE * np.abs(expected).max()
    require(is_close.all(), f"these are not the best {k} rows")


def above(ids: Array, scores: Array, threshold: float) -> None:
    """`ids` are the positions of the scores above the threshold."""
    counts = np.bincount(ids, minlength=len(scores))
    is_right = (counts == (scores > threshold)) | (np.abs(scores - threshold) < TOLERANCE / 10)
    require(is_right.all(), f"{np.sum(~is_right):,} rows are missing, extra or repeated")


def argmax(positions: Array, scores: Array) -> None:
    """Each position is that of the highest score in its row."""
    chosen = np.take_along_axis(scores, positions[:, None], axis=1)[:, 0]
    is_right = scores.max(axis=1) - chosen <= TOLERANCE * np.abs(scores).max()
    require(is_right.all(), f"{np.sum(~is_right):,} of {len(scores):,} sampled rows are wrong")
