"""The stencil, beside PyTorch's convolution."""

from collections.abc import Iterator

import numpy as np
from harness import Array, Row, Worker, cuda_torch, gpu_median_ms, median_ms, optional

STEPS = 100


def seven_points(worker: Worker, shrink: int) -> Iterator[Row]:
    """A product of sines only shrinks, and by a known factor."""
    if (gemmdb := optional("gemmdb")) is None:
        return
    side = 512 // shrink
    angle = 9 * np.pi / (side + 1) if shrink == 1 else np.pi / (side + 1)
    wave = np.sin(angle * np.arange(1, side + 1)).astype("float32")
    grid = wave[:, None, None] * wave[:, None] * wave
    weights = np.zeros((3, 3, 3), "float32")
    weights[1, 1, :] = weights[1, :, 1] = weights[:, 1, 1] = 0.125
    weights[1, 1, 1] = 0.25

    def check(found: Array) -> None:
        factor = (0.25 + 0.75 * np.cos(angle)) ** STEPS
        np.testing.assert_allclose(found.reshape(grid.shape)[::7], factor * grid[::7], atol=1e-5)

    with gemmdb.connect() as db:
        db.sql(f"SET compute.device = '{'gpu' if worker.gpu else 'cpu'}'")
        sql = f"SELECT stencil($1, $2, {STEPS}) AS g"
        ms = median_ms(lambda: db.sql(sql, [grid, weights]).to_numpy()["g"], check)
        ((kernel, kernel_ms),) = db.sql(
            "SELECT kernel, kernel_ms FROM system.decisions ORDER BY id DESC LIMIT 1"
        )
    peer_ms = None
    if torch := cuda_torch():
        torch.backends.cudnn.allow_tf32 = False
        start, taps = (torch.from_numpy(it)[None, None].cuda() for it in (grid, weights))

        def convolve() -> object:
            cells = start
            for _ in range(STEPS):
                cells = torch.nn.functional.conv3d(cells, taps, padding=1)
            return cells

        peer_ms = gpu_median_ms(torch, convolve, check)
    note = f"{kernel}: kernel {kernel_ms:.1f}, {2e-6 * STEPS * grid.nbytes / kernel_ms:,.0f} GB/s"
    name = f"7-point stencil on {side}³ FLOAT, {STEPS} steps, from Python"
    yield Row(name, ms, "PyTorch conv3d", peer_ms, 2, note)
