-- Exact similarity search with a filter. It makes its own data, and needs no GPU.

CREATE TABLE products AS
SELECT value AS id,
       ['book', 'lamp', 'shoe'][1 + value % 3] AS category,
       5 + value % 50 AS price,
       random_vector(32, value) AS embedding
FROM range(3000);

-- A noisy copy of product 1207, which is a lamp for 12.
CREATE TABLE wishes AS
SELECT 1 AS id, random_vector(32, 1207) + 0.3 * random_vector(32, -1) AS embedding;

-- The filter applies first, so these are the true five nearest among the cheap lamps.
SELECT id, category, price,
       round(cosine_distance(embedding, (SELECT embedding FROM wishes)), 3) AS distance
FROM products
WHERE category = 'lamp' AND price < 20
ORDER BY cosine_distance(embedding, (SELECT embedding FROM wishes)), id
LIMIT 5;

-- Many queries at once: the two nearest other products of each of the first three.
SELECT q.id, c.id AS neighbour
FROM products q JOIN products c ON c.id <> q.id
WHERE q.id < 3
QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.embedding, c.embedding), c.id) <= 2
ORDER BY q.id, neighbour;

-- A nearest join, by any score: for each wish, the two products that are most alike for their price.
SELECT w.id, p.id AS product, p.price
FROM wishes w JOIN products p
  NEAREST 2 BY SIMILARITY cosine_similarity(w.embedding, p.embedding) - p.price / 200.0
ORDER BY p.id;

SELECT op, shape, device, kernel FROM system.decisions ORDER BY id;
