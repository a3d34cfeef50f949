"""Keys of which a few are very common, and most are rare."""

import numpy as np
from harness import Array


def zipf(random: np.random.Generator, keys: int, rows: int, exponent: float = 1.0) -> Array:
    """Keys from 0 to `keys`, each at least once. The common ones have random ids."""
    shares = random.permutation(np.arange(1.0, keys + 1) ** -exponent)
    counts = 1 + random.multinomial(rows - keys, shares / shares.sum())
    return random.permutation(np.repeat(np.arange(keys), counts))


def distinct_pairs(left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Each pair once, in ascending order, and how often it occurs."""
    width = right.max() + 1
    pairs, counts = np.unique(left * width + right, return_counts=True)
    return pairs // width, pairs % width, counts
