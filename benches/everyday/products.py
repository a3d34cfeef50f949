"""Sums of products over tables of cells."""

from collections.abc import Callable

import numpy as np
from harness import Array

from . import checks
from .job import Dataset, Job, Peer, Tensor


def dense(size: int, i: Array, j: Array, values: Array) -> Array:
    matrix = np.zeros((size, size), values.dtype)
    matrix[i, j] = values
    checks.require(np.count_nonzero(matrix) == len(values), "a cell is repeated, or is zero")
    return matrix


class Baskets(Dataset):
    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        baskets, self.items, size = self.size(100_000, 60), self.size(2000, 20), self.size(20, 4)
        # Sorted draws that are then spread apart have no repeats.
        draws = self.random.integers(self.items - size + 1, size=(baskets, size))
        self.contents = np.sort(draws, axis=1) + np.arange(size)
        lines = {"basket": np.arange(baskets).repeat(size), "item": self.contents.ravel()}
        self.tables = {"lines": lines}


def cooccurrence(data: Baskets) -> Job:
    def prepare(peer: Peer) -> Callable[[], Tensor]:
        x = peer.torch.zeros(len(data.contents), data.items, device=peer.device)
        x.scatter_(1, peer.send(data.contents), 1)
        return lambda: (x.T @ x).triu_(1)

    first, second = np.triu_indices(data.contents.shape[1], 1)
    cells = data.contents[:, first] * data.items + data.contents[:, second]
    expected = np.bincount(cells.ravel(), minlength=data.items**2).reshape(data.items, -1)

    def check(counts: Array) -> None:
        checks.require(np.array_equal(counts, expected), "the counts differ")

    spellings = {
        "count": """SELECT a.item, b.item, count(*)
            FROM lines a JOIN lines b ON a.basket = b.basket AND a.item < b.item
            GROUP BY a.item, b.item""",
        "CTE": """WITH pairs AS (
                SELECT a.item AS one, b.item AS other, basket
                FROM lines a JOIN lines b USING (basket))
            SELECT one, other, count(basket) FROM pairs GROUP BY ALL HAVING one < other""",
        "sum": """WITH cells AS (SELECT basket AS i, item AS j, 1 AS v FROM lines)
            SELECT a.j, b.j, sum(a.v * b.v) FROM cells a, cells b
            WHERE a.i = b.i AND b.j > a.j GROUP BY 1, 2""",
    }
    title = f"Co-occurrence counts of {data.items:,} items in {len(data.contents):,} baskets"
    return Job(title, spellings, prepare, check, lambda *cells: dense(data.items, *cells))


class Cells(Dataset):
    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        size = self.size(512, 6)
        self.matrices = self.random.uniform(-1, 1, (3, size, size))
        i, j = np.divmod(np.arange(size * size), size)
        self.tables = {
            name: {"i": i, "j": j, "v": matrix.ravel()}
            for name, matrix in zip("abc", self.matrices, strict=True)
        }


def chain(data: Cells) -> Job:
    size, expected = data.matrices.shape[1], np.linalg.multi_dot(data.matrices)

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        a, b, c = peer.hold(data.matrices)
        return lambda: a @ b @ c

    def check(product: Array) -> None:
        checks.close(product, expected, 1e-13)

    spellings = {
        "JOIN": """SELECT a.i, c.j, sum(a.v * b.v * c.v)
            FROM a JOIN b ON a.j = b.i JOIN c ON b.j = c.i GROUP BY a.i, c.j""",
        "commas": """SELECT a.i, c.j, sum(c.v * (a.v * b.v))
            FROM c, a, b WHERE b.j = c.i AND b.i = a.j GROUP BY c.j, a.i""",
        "two steps": """WITH ab AS (
                SELECT a.i, b.j, sum(a.v * b.v) AS v FROM a JOIN b ON a.j = b.i GROUP BY 1, 2)
            SELECT ab.i, c.j, sum(ab.v * c.v) FROM ab JOIN c ON ab.j = c.i GROUP BY 1, 2""",
    }
    title = f"A product of three {size}² (i, j, v) tables"
    return Job(title, spellings, prepare, check, lambda *cells: dense(size, *cells))
