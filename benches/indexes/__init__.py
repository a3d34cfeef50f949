"""APPROX, `kmeans` and `bm25` beside their peers. Run it as `python -m indexes`."""
