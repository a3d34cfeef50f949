CREATE TABLE docs AS SELECT value AS id, 2000 + value % 25 AS year, 'wing ' || value AS body, random_vector(3, value) AS v FROM range(200);
CREATE TABLE queries AS FROM docs LIMIT 2;
