-- Linear regression, and regression on principal components. It makes its own data.

-- Two hidden causes drive y. Six sensors each read a mixture of the two, with a little noise.
CREATE TABLE causes AS
SELECT value AS id, CAST(random_vector(2, value) AS DOUBLE[2]) AS z FROM range(2000);

CREATE TABLE readings AS
SELECT id, z,
       gemm(z, [[1, 2, 0, -1, 3, 1], [0, 1, 2, 1, -1, 4]]) + 100 + 0.001 * random_vector(6, -1 - id) AS sensors,
       3 + 2 * z[1] - z[2] AS y
FROM causes;

-- There is no implied intercept, so x starts with a 1.
SELECT round(b[1], 6) AS intercept, round(b[2], 6) AS first, round(b[3], 6) AS second
FROM (SELECT lstsq([1, z[1], z[2]], y) AS b FROM readings);

-- Without the causes: two components hold nearly all of the sensors' variance.
CREATE TABLE model AS
SELECT p['mean'] AS mean, p['components'] AS components, p['variance'] AS variance
FROM (SELECT pca(sensors, 2) AS p FROM readings);

SELECT variance FROM model;

CREATE VIEW scored AS
SELECT [1, s[1], s[2]] AS x, y
FROM (SELECT gemm(sensors - mean, transpose(components)) AS s, y FROM readings, model);

-- And they predict y.
SELECT round(1 - var_pop(y - inner_product(x, b)) / var_pop(y), 4) AS r_squared
FROM scored, (SELECT ridge(x, y, 0.01) AS b FROM scored) AS fit;
