-- Graph analytics and a trained classifier. It makes its own data, and needs no GPU.

-- Three clubs of 20 people. Everyone follows three others in the club, and one person leads on to the next club.
CREATE TABLE people AS
SELECT value AS n, 'person ' || value AS name, ['chess', 'choir', 'rowing'][1 + value / 20] AS club FROM range(60);

CREATE TABLE follows AS
SELECT a.name AS follower, b.name AS followed
FROM people a JOIN people b
  ON (a.club = b.club AND b.n % 20 IN ((a.n + 1) % 20, (a.n + 7) % 20, 0) AND a.n <> b.n) OR (a.n % 20 = 19 AND b.n = a.n + 2);

SELECT id, round(rank, 3) AS rank FROM pagerank(follows) ORDER BY rank DESC LIMIT 3;

SELECT count(DISTINCT component) AS components FROM wcc(follows);

SELECT max(distance) AS furthest FROM bfs(follows, source => 'person 0', undirected => true);

-- The vectors say nothing of the clubs, and only every fifth person's club is known. The edges tell the rest.
CREATE VIEW known AS
SELECT name, one_hot(n + 1, 60) AS x, CASE WHEN n % 5 = 0 THEN club END AS club FROM people;

CREATE TABLE model AS SELECT * FROM train_gcn(follows, known, epochs => 40, undirected => true);

SELECT avg(CAST(p.label = club AS DOUBLE)) AS accuracy
FROM predict_gcn(model, follows, known, undirected => true) p JOIN people ON name = p.id;

SELECT epoch, round(loss, 2) AS loss FROM system.progress WHERE epoch IN (1, 40);
