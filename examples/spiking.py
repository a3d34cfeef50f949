"""Steps a network of leaky integrate-and-fire neurons, whose 10⁹ connections are never stored.

python examples/spiking.py [NEURONS]
"""

import sys
import time

import gemmdb

STEPS, CONNECTIONS = 20, 1000

# Row i of the matrix has the connections that leave neuron i, so a step makes only those of the
# neurons that have just fired. The weights inhibit a little more than they excite.
STEP = """
CREATE OR REPLACE TABLE neurons AS
WITH input AS (
  SELECT m.j AS id, sum(m.v) AS current
  FROM random_matrix($1, $1, $2, seed => 1, low => -0.06, high => 0.05) m
  JOIN neurons n ON n.id = m.i
  WHERE n.potential >= 1
  GROUP BY m.j
)
SELECT id, drive,
       CASE WHEN potential >= 1 THEN 0 ELSE 0.95 * potential + drive + coalesce(current, 0) END
       AS potential
FROM neurons LEFT JOIN input USING (id)
"""


def main(neurons: int) -> None:
    db = gemmdb.connect()
    db.sql(
        """CREATE TABLE neurons AS
        SELECT value AS id, 0.07 + 0.02 * random_vector(1, value)[1]::DOUBLE AS drive,
               0.51 + 0.5 * random_vector(1, -value)[1]::DOUBLE AS potential
        FROM range(1, $1 + 1)""",
        [neurons],
    )
    for step in range(1, STEPS + 1):
        started = time.perf_counter()
        db.sql(STEP, [neurons, min(1, CONNECTIONS / neurons)])
        ((fired,),) = db.sql("SELECT count(*) FROM neurons WHERE potential >= 1")
        print(f"Step {step:2}: {fired:7,} fire, after {time.perf_counter() - started:.2f} s.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
