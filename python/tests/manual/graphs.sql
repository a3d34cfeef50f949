CREATE TABLE nodes AS SELECT value AS id, random_vector(3, value) AS x, value % 2 AS label FROM range(6);
CREATE TABLE edges AS SELECT value % 6 AS src, value * 5 % 6 AS dst, 1::FLOAT AS w FROM range(12);
CREATE TABLE roads (a TEXT, b TEXT, minutes INT, open BOOLEAN) AS VALUES ('Bern', 'Olten', 30, true), ('Olten', 'Chur', 90, true);
CREATE TABLE trips (id INT, origin TEXT, goal TEXT) AS VALUES (1, 'Chur', 'Bern');
CREATE TABLE follows AS SELECT src, dst FROM edges;
CREATE TABLE friends AS SELECT src AS a, dst AS b FROM edges;
CREATE TABLE citations AS SELECT src + 40 AS src, dst + 40 AS dst FROM edges;
CREATE TABLE papers AS SELECT id + 40 AS id, x AS v FROM nodes;
