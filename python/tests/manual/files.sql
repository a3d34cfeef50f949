COPY (SELECT 1 AS id, [1, 2, 3]::FLOAT[3] AS v) TO 'items.parquet';
COPY (FROM 'items.parquet') TO 'more.csv';
COPY (FROM 'items.parquet') TO 'parts/1.csv';
