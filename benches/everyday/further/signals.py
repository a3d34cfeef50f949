"""Measurements over time."""

from collections.abc import Callable

import numpy as np
from harness import Array

from .. import checks
from ..job import Dataset, Job, Peer, Tensor
from .skew import zipf

WINDOW = 30


class Readings(Dataset):
    """A log in the order of time, in which a few sensors report far more often than the rest."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.rows = self.size(700_001, 401)
        self.tables = {
            "readings": {
                "tick": np.arange(self.rows),
                "sensor": zipf(self.random, self.size(5_003, 7), self.rows),
                "v": self.vectors(self.rows, self.size(24, 3)),
            }
        }


def rolling_anomaly(data: Readings) -> Job:
    readings = data.tables["readings"]

    def peer(on: Peer) -> Callable[[], Tensor]:
        torch, sensor, v = on.torch, on.hold(readings["sensor"]), on.hold(readings["v"])

        def run() -> Tensor:
            keys, order = sensor.sort(stable=True)
            counts = sensor.bincount()
            ends = torch.arange(1, data.rows + 1, device=on.device)
            starts = torch.maximum(ends - WINDOW, (counts.cumsum(0) - counts)[keys])
            # A scan is fast along the last axis, and f32 would lose the differences of its totals.
            x = v.index_select(0, order).T.contiguous()
            totals = x.new_zeros(len(x), data.rows + 1, dtype=torch.float64)
            totals[:, 1:].copy_(x).cumsum_(1)
            before = totals.gather(1, starts.expand_as(x))
            offsets = before.sub_(totals[:, 1:]).float().div_(ends - starts).add_(x)
            return v.new_empty(data.rows).index_copy_(0, order, offsets.square_().sum(0).sqrt_())

        return run

    def check(found: Array) -> None:
        rows, sensor = checks.sample(data.rows)[:500], readings["sensor"]
        expected = []
        for row in rows:
            recent = np.flatnonzero(sensor[: row + 1] == sensor[row])[-WINDOW:]
            values = readings["v"][recent].astype("float64")
            expected.append(np.linalg.norm(values[-1] - values.mean(axis=0)))
        checks.close(found[rows], np.array(expected))

    frame = f"PARTITION BY sensor ORDER BY tick ROWS BETWEEN {WINDOW - 1} PRECEDING AND CURRENT ROW"
    return Job(
        f"How far each reading lies from the mean of its sensor's last {WINDOW}",
        {
            "norm": f"SELECT tick, norm(v - avg(v) OVER ({frame})) AS anomaly FROM readings",
            "distance": f"""
                WITH smoothed AS (
                    SELECT tick, v, avg(v) OVER recent AS baseline
                    FROM readings WINDOW recent AS ({frame}))
                SELECT tick, l2_distance(v, baseline) AS anomaly FROM smoothed""",
        },
        peer,
        check,
        lambda ticks, anomalies: (checks.by_id(data.rows, ticks, anomalies),),
    )


class Tracks(Dataset):
    """Positions and velocities in space, with their covariances and a new measurement of each."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.rows = self.size(200_003, 23)
        roots = self.random.normal(size=(self.rows, 6, 6))
        self.h, self.r = np.eye(3, 6), np.diag([0.3, 0.3, 0.9])
        self.parameters = {"h": self.h, "r": self.r}
        self.tables = {
            "tracks": {
                "id": np.arange(self.rows),
                "x": self.random.normal(size=(self.rows, 6)),
                "p": roots @ roots.transpose(0, 2, 1) + np.eye(6),
                "z": self.random.normal(size=(self.rows, 3)),
            }
        }


def kalman_update(data: Tracks) -> Job:
    tracks = data.tables["tracks"]

    def peer(on: Peer) -> Callable[[], Tensor]:
        x, p, z = (on.hold(tracks[name]) for name in "xpz")
        h, r = on.hold(data.h), on.hold(data.r)

        def run() -> Tensor:
            cross = p @ h.T
            gain = on.torch.linalg.solve(cross.mT @ h.T + r, cross.mT).mT
            state = x + (gain @ (z - x @ h.T)[:, :, None])[:, :, 0]
            return state, on.torch.baddbmm(p, gain, cross.mT, alpha=-1)

        return run

    def check(states: Array, covariances: Array) -> None:
        rows, h = checks.sample(data.rows), data.h
        x, p, z = (tracks[name][rows] for name in "xpz")
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + data.r)
        checks.close(states[rows], x + np.einsum("nij,nj->ni", gain, z - x @ h.T), 1e-10)
        checks.close(covariances[rows], p - gain @ h @ p, 1e-10)

    return Job(
        "The update of a Kalman filter for each track",
        {
            "textbook": """
                WITH gains AS (
                    SELECT *, gemm(gemm(p, transpose($h)),
                                   inverse(gemm(gemm($h, p), transpose($h)) + $r)) AS k
                    FROM tracks)
                SELECT id, x + gemm(k, z - gemm($h, x)) AS new_x,
                       gemm(eye(6) - gemm(k, $h), p) AS new_p
                FROM gains""",
            "solve": """
                WITH projected AS (SELECT *, gemm($h, p) AS hp FROM tracks),
                gains AS (
                    SELECT *, transpose(solve(gemm(hp, transpose($h), $r), hp)) AS k
                    FROM projected)
                SELECT id, gemm(k, z - gemm($h, x), x) AS new_x, p - gemm(k, hp) AS new_p
                FROM gains""",
        },
        peer,
        check,
        lambda ids, *columns: tuple(checks.by_id(data.rows, ids, column) for column in columns),
    )
