CREATE TABLE users AS SELECT value AS id, random_vector(2, value) AS f FROM range(4);
CREATE TABLE movies AS FROM users;
CREATE TABLE ratings AS SELECT value % 4 AS user_id, value % 3 AS movie_id, value % 5 AS rating FROM range(12);
CREATE TABLE model AS SELECT 1.0 AS a;
CREATE TABLE points AS SELECT value AS x, 2 * value AS y FROM range(3);
CREATE TABLE neurons AS SELECT value AS id, 1.0 AS rate FROM range(1, 3);
