"""An iteration of `kmeans` beside FAISS on the CPU, and beside PyTorch on a GPU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gemmdb
from harness import Array, Row, cuda_torch, optional

from . import common
from .common import WIDTH, once_ms


def iteration_ms(run: Callable[[int], object], iterations: int) -> float:
    """What further iterations add, which leaves out the seeding."""
    first_ms = min(once_ms(partial(run, 1)) for _ in range(2))
    return (once_ms(partial(run, 1 + iterations)) - first_ms) / iterations


def torch_lloyd(torch: Any, docs: Array, k: int) -> Callable[[int], object]:
    points = torch.from_numpy(docs).cuda()

    def run(iterations: int) -> object:
        centroids = points[:k]
        for _ in range(iterations):
            keys = torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2)
            labels = keys.argmin(1)
            sums = torch.zeros_like(centroids).index_add_(0, labels, points)
            centroids = sums / labels.bincount(minlength=k).clamp(min=1)[:, None]
        return centroids.cpu()

    return run


def measure(db: gemmdb.Database, rows: int, on_gpu: bool) -> Iterator[Row]:
    docs, k, iterations = common.clustered(rows), min(1024, rows // 50), 20 if on_gpu else 4
    common.load(db, "docs", docs)
    sql = f"FROM kmeans((SELECT v FROM docs), {k}, iterations => $1)"
    ours_ms, peer_ms = iteration_ms(lambda count: db.sql(sql, [count]).to_numpy(), iterations), None
    if on_gpu and (torch := cuda_torch()):
        peer_ms = iteration_ms(torch_lloyd(torch, docs, k), iterations)
    if not on_gpu and (faiss := optional("faiss")):
        model = partial(faiss.Kmeans, WIDTH, k, max_points_per_centroid=rows)
        peer_ms = iteration_ms(lambda count: model(niter=count).train(docs), iterations)
    name = f"An iteration of `kmeans`, k = {k:,}{', GPU' if on_gpu else ''}"
    yield Row(name, ours_ms, "PyTorch" if on_gpu else "FAISS", peer_ms, 1.5 if on_gpu else 1)
