-- Trains a graph attention network (Veličković and others, 2018) on Cora. Run it in a folder that has
-- cora_nodes.parquet (id, features, label, split) and cora_edges.parquet (src, dst), as in the Planetoid split.

CREATE TABLE papers AS
SELECT id, (features / array_sum(features))::FLOAT[1433] AS x, label + 1 AS label, split FROM 'cora_nodes.parquet';

CREATE TABLE links AS SELECT src, dst FROM 'cora_edges.parquet' UNION ALL SELECT id, id FROM papers;

-- Eight heads of eight units each, and then one head for the seven classes.
CREATE TABLE first AS SELECT 0.06 * reshape(random_vector(1433 * 64, 1), [1433, 64]) AS w;

CREATE TABLE heads AS
SELECT value AS head,
       0.1 * random_vector(8, 10 + value) AS of_src,
       0.1 * random_vector(8, 20 + value) AS of_dst,
       0.3 * reshape(random_vector(8 * 7, 30 + value), [8, 7]) AS onward
FROM range(1, 9);

CREATE TABLE last AS SELECT 0.1 * random_vector(7, 40) AS of_src, 0.1 * random_vector(7, 41) AS of_dst;

CREATE VIEW scores AS
WITH projected AS (
  SELECT id, head, h, inner_product(h, of_src) AS as_src, inner_product(h, of_dst) AS as_dst
  FROM (SELECT id, head, of_src, of_dst, units[head] AS h
        FROM (SELECT id, reshape(gemm(x, w), [8, 8]) AS units FROM papers, first), heads)
), weighed AS (
  SELECT dst, s.head, s.h,
         group_softmax(maximum(s.as_src + d.as_dst, 0.2 * (s.as_src + d.as_dst))) OVER (PARTITION BY dst, s.head) AS share
  FROM links JOIN projected s ON s.id = src JOIN projected d ON d.id = dst AND d.head = s.head
), hidden AS (
  SELECT dst AS id, head, sum(share::FLOAT * h) AS h FROM weighed GROUP BY dst, head
), classes AS (
  -- The activation is ELU.
  SELECT id, sum(gemm(relu(h) + exp(minimum(h, 0)) - 1, onward)) AS z FROM hidden JOIN heads USING (head) GROUP BY id
), paired AS (
  SELECT dst, s.z, inner_product(s.z, of_src) + inner_product(d.z, of_dst) AS score
  FROM links JOIN classes s ON s.id = src JOIN classes d ON d.id = dst, last
)
SELECT dst AS id, sum(share::FLOAT * z) AS z
FROM (SELECT dst, z, group_softmax(maximum(score, 0.2 * score)) OVER (PARTITION BY dst) AS share FROM paired)
GROUP BY dst;

-- With 140 labels, attention learns them by heart unless it is held back.
CREATE VIEW penalty AS
SELECT sum(inner_product(v, v)) FROM (SELECT of_src || of_dst AS v FROM heads);

TRAIN first.w, heads.of_src, heads.of_dst, heads.onward, last.of_src, last.of_dst
MINIMIZE (SELECT -avg(log_softmax(z)[label])
               + 0.05 * ((SELECT * FROM penalty) + (SELECT norm(of_src || of_dst) ^ 2 FROM last))
          FROM scores JOIN papers USING (id) WHERE split = 'train')
WITH (learning_rate = 0.01, weight_decay = 0.001, steps = 100);

SELECT avg((argmax(z) = label)::DOUBLE) AS test_accuracy FROM scores JOIN papers USING (id) WHERE split = 'test';
