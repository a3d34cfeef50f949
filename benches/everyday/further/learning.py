"""Work on labelled feature vectors."""

from collections.abc import Callable

import numpy as np
from harness import Array

from .. import checks
from ..job import Dataset, Job, Peer, Tensor, blocks
from .skew import zipf


class Samples(Dataset):
    """Classes of very unequal size, each around its own centre. Labels count from 1."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.rows, self.classes = self.size(300_007, 301), self.size(37, 3)
        width = self.size(100, 7)
        label = zipf(self.random, self.classes, self.rows)
        x = self.vectors(self.rows, width)
        x += self.vectors(self.classes, width)[label]
        self.tables = {
            "samples": {"id": np.arange(self.rows), "label": label + 1, "x": x},
            "model": {"w": self.vectors(width, self.classes)[None]},
        }


def softmax_gradient(data: Samples) -> Job:
    samples, weights = data.tables["samples"], data.tables["model"]["w"][0]

    def peer(on: Peer) -> Callable[[], Tensor]:
        torch, x, label = on.torch, on.hold(samples["x"]), on.send(samples["label"] - 1)
        w = on.send(weights).requires_grad_()

        def run() -> Tensor:
            with torch.enable_grad():
                loss = torch.nn.functional.cross_entropy(x @ w, label)
                return torch.autograd.grad(loss, w)[0]

        return run

    def check(found: Array) -> None:
        expected = np.zeros(weights.shape)
        for block in blocks(data.rows):
            x = samples["x"][block].astype("float64")
            error = np.exp(x @ weights)
            error /= error.sum(axis=1, keepdims=True)
            error[np.arange(len(x)), samples["label"][block] - 1] -= 1
            expected += x.T @ error
        checks.close(found, expected / data.rows)

    return Job(
        "The gradient of a softmax classifier's loss over all samples",
        {
            "grad": """
                SELECT w FROM grad(
                    (SELECT -avg(log_softmax(gemm(x, w))[label]) FROM samples, model), model.w)""",
            "by hand": f"""
                SELECT avg(outer_product(x, softmax(gemm(x, w)) - one_hot(label, {data.classes})))
                FROM samples, model""",
        },
        peer,
        check,
        lambda gradients: (gradients[0],),
    )


def mahalanobis(data: Samples) -> Job:
    samples = data.tables["samples"]

    def peer(on: Peer) -> Callable[[], Tensor]:
        torch, x, label = on.torch, on.hold(samples["x"]), on.hold(samples["label"])

        def run() -> Tensor:
            distances = x.new_empty(data.rows)
            identity = torch.eye(x.shape[1], device=on.device)
            for rows in label.argsort().split(label.bincount()[1:].tolist()):
                centred = x.index_select(0, rows)
                centred -= centred.mean(0)
                lower = torch.linalg.cholesky(centred.T @ centred / (len(rows) - 1))
                whitening = torch.linalg.solve_triangular(lower, identity, upper=False)
                distances[rows] = (centred @ whitening.T).norm(dim=1)
            return distances

        return run

    def check(found: Array) -> None:
        rows = checks.sample(data.rows)
        expected = np.empty(len(rows))
        for label in np.unique(samples["label"][rows]):
            members = samples["x"][samples["label"] == label].astype("float64")
            is_member = samples["label"][rows] == label
            centred = samples["x"][rows[is_member]] - members.mean(axis=0)
            solved = np.linalg.solve(np.cov(members.T), centred.T).T
            expected[is_member] = np.sqrt((centred * solved).sum(axis=1))
        checks.close(found[rows], expected)

    return Job(
        "Outliers: each sample's Mahalanobis distance from its own class",
        {
            "inverse": """
                WITH fits AS (
                    SELECT label, avg(x) AS mu, inverse(covar_matrix(x)) AS p
                    FROM samples GROUP BY label)
                SELECT id, sqrt(inner_product(x - mu, gemm(p, x - mu))) AS distance
                FROM samples JOIN fits USING (label)""",
            "whitening": """
                WITH fits AS (
                    SELECT label, avg(x) AS mu, inverse(cholesky(covar_matrix(x))) AS whitening
                    FROM samples GROUP BY label)
                SELECT id, norm(gemm(whitening, x - mu)) AS distance
                FROM samples JOIN fits USING (label)""",
        },
        peer,
        check,
        lambda ids, distances: (checks.by_id(data.rows, ids, distances),),
    )
