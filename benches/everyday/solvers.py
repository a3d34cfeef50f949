"""Factorisations and statistics."""

from collections.abc import Callable

import numpy as np
from harness import Array

from . import checks
from .corpus import Corpus
from .job import Dataset, Job, Peer, Tensor, blocks

COMPONENTS = 8


def only_row(*columns: Array) -> tuple[Array, ...]:
    checks.require(len(columns[0]) == 1, f"{len(columns[0])} rows instead of one")
    return tuple(np.asarray(column[0].tolist()) for column in columns)


def pca(data: Corpus) -> Job:
    docs = data.docs["v"]

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        x = peer.hold(docs)

        def run() -> Tensor:
            variances, axes = peer.torch.linalg.eigh(x.T.cov())
            return variances[-COMPONENTS:], axes.T[-COMPONENTS:]

        return run

    parts = (docs[block].astype("float64") for block in blocks(len(docs)))
    mean = docs.mean(axis=0, dtype="float64")
    covariance = (sum(x.T @ x for x in parts) - len(docs) * np.outer(mean, mean)) / (len(docs) - 1)

    def check(variances: Array, axes: Array) -> None:
        top = np.argsort(variances)[-COMPONENTS:]
        # The peer's iterative solver, in f32, loses two digits more than a sum does.
        checks.close(variances[top], np.linalg.eigvalsh(covariance)[-COMPONENTS:], 1e-3)
        checks.close(axes[top] @ covariance, variances[top, None] * axes[top], 1e-3)

    spellings = {
        "pca": f"""SELECT p['variance'], p['components']
            FROM (SELECT pca(v, {COMPONENTS}) AS p FROM docs)""",
        "eigh": """SELECT e['values'], transpose(e['vectors'])
            FROM (SELECT eigh(covar_matrix(v)) AS e FROM docs)""",
        "svd": """WITH covariance AS (SELECT covar_matrix(v) AS c FROM docs),
                factors AS (SELECT svd(c) AS f FROM covariance)
            SELECT f['s'], f['vt'] FROM factors""",
    }
    return Job("PCA", spellings, prepare, check, only_row)


class Observations(Dataset):
    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        rows, width = self.size(100_000, 100), self.size(96, 4)
        self.x = self.vectors(rows, width)
        self.y = self.x @ self.vectors(1, width)[0] + self.vectors(1, rows)[0]
        self.tables = {"observations": {"x": self.x, "y": self.y}}


def lstsq(data: Observations) -> Job:
    def prepare(peer: Peer) -> Callable[[], Tensor]:
        x, y = peer.hold(data.x), peer.hold(data.y)[:, None]
        return lambda: peer.torch.linalg.lstsq(x, y, driver="gels").solution[:, 0]

    x = data.x.astype("float64")
    expected = np.linalg.solve(x.T @ x, x.T @ data.y)
    spellings = {
        "lstsq": "SELECT lstsq(x, y) FROM observations",
        "ridge": "SELECT ridge(x, y, 0) FROM observations",
        "normal equations": "SELECT solve(sum(outer_product(x, x)), sum(y * x)) FROM observations",
    }
    title = f"Least squares on {len(x):,} × {x.shape[1]}"
    return Job(title, spellings, prepare, lambda it: checks.close(it, expected, 1e-4), only_row)


class Square(Dataset):
    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.matrix = self.random.uniform(-1, 1, (self.size(2048, 8),) * 2)
        self.tables = {"square": {"m": self.matrix[None]}}
        self.parameters = {"m": self.matrix}


def inverse(data: Square) -> Job:
    size = len(data.matrix)

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        matrix = peer.hold(data.matrix)
        return lambda: peer.torch.linalg.inv(matrix)

    def check(found: Array) -> None:
        checks.close(data.matrix @ found, np.eye(size), 1e-8)

    spellings = {
        "inverse": "SELECT inverse(m) FROM square",
        "solve": f"SELECT solve(m, eye({size})) FROM square",
        "parameter": "SELECT inverse($m)",
    }
    return Job(f"Inverse of {size}² in f64", spellings, prepare, check, only_row)
