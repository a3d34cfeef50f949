-- A tour of gemmdb. It makes its own data, and needs no GPU.

-- A graph of 1,000 nodes, each with a FLOAT[4] vector and five weighted edges coming in.
CREATE TABLE nodes AS
SELECT value AS id, random_vector(4, value) AS x FROM range(1000);

CREATE TABLE edges AS
SELECT (value * 37 + 11) % 1000 AS src, value / 5 AS dst, CAST(1.0 / (1 + value % 5) AS FLOAT) AS w
FROM range(5000);

-- A matrix is a value too.
CREATE TABLE layer (weights MATRIX(4, 2, FLOAT), bias VECTOR(2));
INSERT INTO layer VALUES ([[1, 0], [0, 1], [0.5, -0.5], [-1, 1]], [0.25, 0]);

-- A column of vectors times one matrix runs as a single product.
SELECT id, relu(gemm(x, weights, bias)) AS hidden
FROM nodes, layer
ORDER BY id LIMIT 3;

-- A join with GROUP BY runs as a sparse product: no vector is copied for each edge.
SELECT e.dst, sum(e.w * n.x) AS weighted_sum, count(*) AS neighbours
FROM edges e JOIN nodes n ON n.id = e.src
GROUP BY e.dst
ORDER BY e.dst LIMIT 3;

-- Where each of them ran, and why. Try again with --device gpu.
SELECT op, shape, dtype, device, kernel, reason FROM system.decisions ORDER BY id;
