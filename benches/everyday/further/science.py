"""A density estimate and a simulation."""

from collections.abc import Callable

import numpy as np
from harness import Array

from .. import checks
from ..job import Dataset, Job, Peer, Tensor

BANDWIDTH = 0.25
DIFFUSIVITY = 0.2


class Events(Dataset):
    """Points in a few dimensions, and other points at which their density is wanted."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.probes = self.size(3_001, 13)
        self.tables = {
            "events": {"v": self.vectors(self.size(50_021, 101), 6)},
            "probes": {"id": np.arange(self.probes), "v": self.vectors(self.probes, 6)},
        }


def kernel_density(data: Events) -> Job:
    events, probes = data.tables["events"]["v"], data.tables["probes"]["v"]
    spread = 2 * BANDWIDTH**2

    def peer(on: Peer) -> Callable[[], Tensor]:
        torch, x, q = on.torch, on.hold(events), on.hold(probes)
        most = 32 if on.device == "cpu" else data.probes

        def run() -> Tensor:
            # With the square expanded, the probe's own term is a factor outside the mean.
            bias = x.square().sum(1) / -spread
            means = [
                torch.addmm(bias, part, x.T, alpha=2 / spread).exp_().mean(1)
                for part in q.split(most)
            ]
            return torch.cat(means) * (q.square().sum(1) / -spread).exp()

        return run

    def check(found: Array) -> None:
        rows, x = checks.sample(data.probes)[:100], events.astype("float64")
        expected = [np.exp(((x - q) ** 2).sum(axis=1) / -spread).mean() for q in probes[rows]]
        checks.close(found[rows], np.array(expected))

    return Job(
        "A Gaussian kernel density at each probe, up to a constant factor",
        {
            "cross join": f"""
                SELECT p.id, avg(exp(-power(l2_distance(p.v, e.v), 2) / {spread})) AS density
                FROM probes p CROSS JOIN events e GROUP BY p.id""",
            "subquery": f"""
                SELECT p.id, (
                    SELECT avg(exp(-0.5 * (norm(e.v - p.v) / {BANDWIDTH}) ^ 2))
                    FROM events e) AS density
                FROM probes p""",
        },
        peer,
        check,
        lambda ids, densities: (checks.by_id(data.probes, ids, densities),),
    )


class Plate(Dataset):
    """One grid of temperatures."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.steps = self.size(75, 3)
        shape = 1, self.size(1_199, 11), self.size(1_499, 13)
        self.tables = {"plates": {"heat": self.random.random(shape)}}


def heat_diffusion(data: Plate) -> Job:
    heat, a = data.tables["plates"]["heat"][0], DIFFUSIVITY

    def peer(on: Peer) -> Callable[[], Tensor]:
        torch, start = on.torch, on.hold(heat)

        def run() -> Tensor:
            # Slices in two buffers beat conv2d, which is slow for one channel of f64.
            old = torch.nn.functional.pad(start, (1, 1, 1, 1))
            new = torch.zeros_like(old)
            for _ in range(data.steps):
                inner = torch.add(old[:-2, 1:-1], old[2:, 1:-1], out=new[1:-1, 1:-1])
                inner.add_(old[1:-1, :-2]).add_(old[1:-1, 2:])
                inner.mul_(a).add_(old[1:-1, 1:-1], alpha=1 - 4 * a)
                old, new = new, old
            return old[1:-1, 1:-1]

        return run

    def check(found: Array) -> None:
        # With cold edges, sine waves are the eigenvectors of a step, so each only shrinks.
        down, across = (np.pi * np.arange(1, n + 1) / (n + 1) for n in heat.shape)
        left, right = (
            np.sqrt(2 / (len(angles) + 1)) * np.sin(np.outer(np.arange(1, len(angles) + 1), angles))
            for angles in (down, across)
        )
        decay = (1 - 4 * a + 2 * a * (np.cos(down)[:, None] + np.cos(across))) ** data.steps
        checks.close(found, left @ (decay * (left @ heat @ right)) @ right, 1e-10)

    return Job(
        "Steps of the heat equation on a plate with cold edges",
        {
            "weights": f"""
                SELECT stencil(heat, [[0.0, {a}, 0.0], [{a}, {1 - 4 * a:g}, {a}], [0.0, {a}, 0.0]],
                               {data.steps}) AS heat
                FROM plates""",
            "laplacian": f"""
                WITH scheme AS (
                    SELECT diag([0, 1, 0]) + {a} * [[0, 1, 0], [1, -4, 1], [0, 1, 0]] AS weights)
                SELECT stencil(heat, weights, {data.steps}, 'zero') AS heat FROM plates, scheme""",
        },
        peer,
        check,
        lambda grids: (grids[0],),
    )
