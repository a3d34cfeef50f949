CREATE TABLE nodes AS SELECT value AS id, random_vector(3, value) AS x, value % 2 AS label FROM range(6);
CREATE TABLE edges AS SELECT value % 6 AS src, value * 5 % 6 AS dst, 1::FLOAT AS w FROM range(12);
