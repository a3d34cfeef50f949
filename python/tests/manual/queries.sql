CREATE TABLE items AS SELECT value AS id, value * 2.5 AS price, '{"colour": "red"}' AS details FROM range(20);
COPY items TO 'items.parquet';
