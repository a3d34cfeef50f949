-- Learns to predict ratings by matrix factorisation. Run it in a folder that has movielens_ratings.parquet,
-- with the columns user_id, movie_id, rating and split. The data is Harper and Konstan's MovieLens (2015).

CREATE TABLE ratings AS FROM 'movielens_ratings.parquet';

CREATE TABLE users AS
SELECT id, 0::FLOAT AS bias, 0.1 * random_vector(16, id) AS f FROM (SELECT DISTINCT user_id AS id FROM ratings);

CREATE TABLE movies AS
SELECT id, 0::FLOAT AS bias, 0.1 * random_vector(16, -id) AS f FROM (SELECT DISTINCT movie_id AS id FROM ratings);

CREATE VIEW errors AS
SELECT split, rating - (3.5 + u.bias + m.bias + inner_product(u.f, m.f)) AS error,
       inner_product(u.f, u.f) + inner_product(m.f, m.f) AS size
FROM ratings JOIN users u ON u.id = user_id JOIN movies m ON m.id = movie_id;

TRAIN users.bias, users.f, movies.bias, movies.f
MINIMIZE (SELECT avg(error ^ 2 + 0.15 * size) FROM errors WHERE split = 'train')
WITH (optimizer = 'adam', learning_rate = 0.02, steps = 150);

SELECT round(sqrt(avg(error ^ 2)), 3) AS test_rmse FROM errors WHERE split = 'test';
