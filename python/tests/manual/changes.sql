CREATE TABLE crawl (name TEXT, v FLOAT[3]) AS VALUES ('a', [0, 0, 1]), ('c', [1, 1, 0]);
