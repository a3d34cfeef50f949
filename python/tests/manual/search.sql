CREATE TABLE items AS SELECT value AS id, value * 2.5 AS price, value % 2 AS shop, random_vector(3, value) AS v FROM range(20);
CREATE TABLE queries AS FROM items LIMIT 2;
