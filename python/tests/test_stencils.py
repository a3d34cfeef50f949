import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage


@pytest.mark.parametrize("boundary", ["zero", "nearest", "wrap"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_stencil_is_scipys_correlation(db, boundary, dtype):
    random = np.random.default_rng(0)
    for axes in (1, 2, 3, 3):
        grid = random.random(random.integers(5, 40, axes)).astype(dtype)
        weights = random.random(2 * random.integers(3, size=axes) + 1).astype(dtype)
        sql = "SELECT stencil($1, $2, 2, $3) AS g"
        (found,) = db.sql(sql, [grid, weights, boundary]).to_numpy()["g"]
        for _ in range(2):
            grid = ndimage.correlate(grid, weights, mode=boundary.replace("zero", "constant"))
        assert found.dtype == dtype
        np.testing.assert_allclose(found, grid, rtol=100 * np.finfo(dtype).eps)


def test_the_heat_example_agrees_with_scipy(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "heat.py"), run_name="__main__")
    assert "SciPy agrees" in capsys.readouterr().out


def test_the_spiking_example_keeps_firing(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "spiking.py"))["main"](2000)
    fired = [int(line.split()[2]) for line in capsys.readouterr().out.splitlines()]
    assert len(fired) == 20
    assert 0 < sum(fired[10:]) < 2000
