"""Diffuses heat through an insulated cube that is stored in a table, and checks that with SciPy.

pip install scipy
python examples/heat.py
"""

import gemmdb
import numpy as np
from scipy import ndimage

SIDE, STEPS, ROUNDS = 48, 25, 4
# The share of a difference that flows to a neighbour in one step. Above 1/6 the steps diverge.
FLOW = 0.15


def main() -> None:
    cube = np.zeros((SIDE,) * 3)
    cube[4:12, 20:28, 20:28] = 100
    weights = FLOW * ndimage.generate_binary_structure(3, 1)
    weights[1, 1, 1] = 1 - 6 * FLOW

    db = gemmdb.connect()
    db.sql("CREATE TABLE cube AS SELECT $1 AS heat", [cube])
    for done in range(STEPS, STEPS * ROUNDS + 1, STEPS):
        # With 'nearest' no heat crosses the walls.
        db.sql("UPDATE cube SET heat = stencil(heat, $1, $2, 'nearest')", [weights, STEPS])
        (heat,) = db.sql("SELECT heat FROM cube").to_numpy()["heat"]
        print(f"After {done:3} steps the peak is {heat.max():.2f}, and the total {heat.sum():.0f}.")

    for _ in range(STEPS * ROUNDS):
        cube = ndimage.correlate(cube, weights, mode="nearest")
    np.testing.assert_allclose(heat, cube, rtol=1e-12)
    print("SciPy agrees.")


if __name__ == "__main__":
    main()
