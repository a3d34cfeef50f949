-- Trains a two-layer network with minibatches. It makes its own data: three rings, which no line can part.

CREATE TABLE points AS
SELECT value AS id, x, 1 + (norm(x) > 0.55)::INT + (norm(x) > 0.9)::INT AS label
FROM (SELECT value, random_vector(2, value) AS x FROM range(5000));

CREATE TABLE examples AS SELECT * FROM points WHERE id >= 1000;

CREATE TABLE net AS
SELECT reshape(random_vector(64, -1), [2, 32]) AS w1, random_vector(32, -2) AS b1,
       0.2 * reshape(random_vector(96, -3), [32, 3]) AS w2, zeros(3) AS b2;

TRAIN net.w1, net.b1, net.w2, net.b2
MINIMIZE (SELECT -avg(log_softmax(gemm(relu(gemm(x, w1, b1)), w2, b2))[label]) FROM examples, net)
WITH (learning_rate = 0.03, steps = 300, batch_table = examples, batch_rows = 250, seed = 1);

SELECT avg((argmax(gemm(relu(gemm(x, w1, b1)), w2, b2)) = label)::DOUBLE) AS test_accuracy
FROM points, net WHERE id < 1000;
