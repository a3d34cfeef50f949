"""A million documents, and the small tables that are used with them."""

from functools import cached_property

import numpy as np
from harness import Array

from .job import Dataset, Peer, Tensor, blocks

K = 10
CHECKED_QUERIES = 4


class Corpus(Dataset):
    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        rows, width = self.size(1_000_000, 500), self.size(384, 16)
        queries, topics = self.size(256, 6), self.size(100, 5)
        tenants, hidden, classes = self.size(10, 3), self.size(256, 8), self.size(16, 4)
        random = self.random
        self.docs = {
            "id": np.arange(rows),
            "tenant": random.integers(tenants, size=rows),
            "topic": random.integers(topics, size=rows),
            "price": random.uniform(0, 100, rows),
            "popularity": random.random(rows),
            "v": self.vectors(rows, width),
        }
        self.queries = {
            "id": np.arange(queries),
            "tenant": random.integers(tenants, size=queries),
            "v": self.vectors(queries, width),
        }
        self.layers = {
            "w1": self.vectors(width, hidden),
            "b1": self.vectors(1, hidden)[0],
            "w2": self.vectors(hidden, classes),
            "b2": self.vectors(1, classes)[0],
        }
        # Each query that is checked has seen some of its best rows.
        seen = random.integers(rows, size=(queries, self.size(100, 20)))
        best = np.argpartition(-self.similarities, K, axis=1)
        seen[:CHECKED_QUERIES, : K // 2] = best[:, : K // 2]
        self.tables = {
            "docs": self.docs,
            "queries": self.queries,
            "stock": {"doc_id": random.permutation(rows), "units": random.integers(2, size=rows)},
            "seen": {"query_id": np.arange(queries).repeat(seen.shape[1]), "doc_id": seen.ravel()},
            "centres": {"id": np.arange(queries), "v": self.vectors(queries, width)},
            "topics": {"id": np.arange(topics)},
            "model": {name: values[None] for name, values in self.layers.items()},
        }
        self.parameters = {"query": self.queries["v"][0], **self.layers}

    @cached_property
    def similarities(self) -> Array:
        """The cosine of each of the first queries with each document, in f64."""
        queries = self.queries["v"][:CHECKED_QUERIES].astype("float64")
        queries /= np.linalg.norm(queries, axis=1, keepdims=True)
        docs = self.docs["v"]
        parts = (docs[block].astype("float64") for block in blocks(len(docs), 2048))
        return np.hstack([queries @ x.T / np.sqrt(np.einsum("ij,ij->i", x, x)) for x in parts])

    def unit_docs(self, peer: Peer) -> Tensor:
        """The peer's index: with these a cosine is an inner product."""
        return peer.torch.nn.functional.normalize(peer.hold(self.docs["v"]), dim=1)
