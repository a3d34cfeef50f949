"""Jobs that compute something for each row or edge, or add rows up by group."""

from collections.abc import Callable
from functools import partial

import numpy as np
from harness import Array

from . import checks
from .corpus import Corpus
from .job import Columns, Dataset, Job, Peer, Tensor


def means(data: Corpus) -> Job:
    docs, topics, count = data.docs["v"], data.docs["topic"], len(data.tables["topics"]["id"])

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        x, groups = peer.hold(docs), peer.hold(topics)

        def run() -> Tensor:
            sums = x.new_zeros(count, x.shape[1]).index_add_(0, groups, x)
            return sums / groups.bincount()[:, None]

        return run

    def check(found: Array) -> None:
        for topic in (0, count // 2, count - 1):
            checks.close(found[topic], docs[topics == topic].mean(axis=0, dtype="float64"))

    spellings = {
        "avg": "SELECT topic, avg(v) FROM docs GROUP BY topic",
        "sum / count": """SELECT t.id, sum(d.v) / count(*)
            FROM topics t JOIN docs d ON d.topic = t.id GROUP BY t.id""",
        "subquery": "SELECT id, (SELECT avg(v) FROM docs d WHERE d.topic = t.id) FROM topics t",
    }
    title = f"Mean vector of {count} groups"
    return Job(title, spellings, prepare, check, partial(checks.by_id, count))


def classes_by_id(rows: int) -> Callable[[Array, Array], Array]:
    """SQL counts classes from 1."""
    return lambda ids, classes: checks.by_id(rows, ids, classes) - 1


def network(data: Corpus) -> Job:
    docs = data.docs["v"]

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        x, (w1, b1, w2, b2) = peer.hold(docs), map(peer.hold, data.layers.values())
        return lambda: peer.map_rows(lambda x: b2.addmm(b1.addmm(x, w1).relu_(), w2).argmax(1), x)

    def check(classes: Array) -> None:
        rows, (w1, b1, w2, b2) = checks.sample(len(docs)), data.layers.values()
        checks.argmax(classes[rows], np.maximum(docs[rows].astype(float) @ w1 + b1, 0) @ w2 + b2)

    spellings = {
        "parameters": "SELECT id, argmax(gemm(relu(gemm(v, $w1, $b1)), $w2, $b2)) FROM docs",
        "CTEs": """WITH hidden AS (SELECT id, relu(gemm(v, w1, b1)) AS h FROM docs, model),
                scores AS (SELECT id, softmax(gemm(h, w2, b2)) AS p FROM hidden, model)
            SELECT id, argmax(p) FROM scores""",
        "operators": """SELECT id, argmax(matmul(maximum(matmul(v, m.w1) + m.b1, 0), m.w2) + m.b2)
            FROM docs CROSS JOIN model m""",
    }
    title = "A two-layer network, to a class"
    return Job(title, spellings, prepare, check, classes_by_id(len(docs)))


class Graph(Dataset):
    """Twenty edges lead to each node from random others. They are stored in no order."""

    DEGREE = 20

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        nodes, width, classes = self.size(200_000, 50), self.size(96, 8), self.size(16, 4)
        edges = nodes * self.DEGREE
        self.x = self.vectors(nodes, width)
        self.sources = self.random.integers(nodes, size=(nodes, self.DEGREE))
        self.sources.sort(axis=1)
        self.weights = self.random.random((nodes, self.DEGREE), dtype="float32")
        order = self.random.permutation(edges)
        self.edges: Columns = {
            "id": np.arange(edges),
            "src": self.sources.ravel()[order],
            "dst": order // self.DEGREE,
            "weight": self.weights.ravel()[order],
        }
        self.layer = {"w": self.vectors(width, classes), "b": self.vectors(1, classes)[0]}
        self.tables = {"nodes": {"id": np.arange(nodes), "x": self.x}, "edges": self.edges}
        self.parameters = {**self.layer}

    def sums(self, nodes: Array) -> Array:
        """The weighted sums over the neighbours of these nodes, in f64."""
        neighbours = self.x[self.sources[nodes]].astype("float64")
        return np.asarray((self.weights[nodes, :, None] * neighbours).sum(axis=1))

    def adjacency(self, peer: Peer) -> Tensor:
        starts = np.arange(len(self.x) + 1, dtype="int32") * self.DEGREE
        parts = starts, self.sources.ravel().astype("int32"), self.weights.ravel()
        return peer.torch.sparse_csr_tensor(*map(peer.send, parts), (len(self.x),) * 2)


def edges(data: Graph) -> Job:
    src, dst = data.edges["src"], data.edges["dst"]

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        x, ends = peer.hold(data.x), (peer.hold(src), peer.hold(dst))

        def products(src: Tensor, dst: Tensor) -> Tensor:
            return x.index_select(0, src).mul_(x.index_select(0, dst)).sum(dim=1)

        return lambda: peer.map_rows(products, *ends)

    def check(scores: Array) -> None:
        rows = checks.sample(len(src))
        checks.close(scores[rows], (data.x[src[rows]].astype(float) * data.x[dst[rows]]).sum(1))

    spellings = {
        "JOIN": """SELECT e.id, inner_product(a.x, b.x)
            FROM edges e JOIN nodes a ON a.id = e.src JOIN nodes b ON b.id = e.dst""",
        "array_sum": """SELECT e.id, array_sum(a.x * b.x)
            FROM nodes a, nodes b, edges e WHERE e.src = a.id AND e.dst = b.id""",
        "subqueries": """SELECT id, inner_product(
                (SELECT x FROM nodes WHERE id = e.src), (SELECT x FROM nodes WHERE id = e.dst))
            FROM edges e""",
    }
    title = f"An inner product for each of {len(src):,} edges"
    return Job(title, spellings, prepare, check, partial(checks.by_id, len(src)))


def neighbours(data: Graph) -> Job:
    def prepare(peer: Peer) -> Callable[[], Tensor]:
        adjacency, x = data.adjacency(peer), peer.hold(data.x)
        return lambda: adjacency @ x

    def check(sums: Array) -> None:
        rows = checks.sample(len(data.x))
        checks.close(sums[rows], data.sums(rows))

    spellings = {
        "JOIN": """SELECT e.dst, sum(e.weight * n.x)
            FROM edges e JOIN nodes n ON n.id = e.src GROUP BY e.dst""",
        "messages": """WITH messages AS (
                SELECT dst, x * weight AS message FROM nodes, edges WHERE src = nodes.id)
            SELECT dst, sum(message) FROM messages GROUP BY dst""",
        "propagate": "SELECT id, x FROM propagate(edges, nodes)",
    }
    return Job("Neighbour sum", spellings, prepare, check, partial(checks.by_id, len(data.x)))


def layer(data: Graph) -> Job:
    def prepare(peer: Peer) -> Callable[[], Tensor]:
        adjacency, x = data.adjacency(peer), peer.hold(data.x)
        w, b = map(peer.hold, data.layer.values())
        return lambda: b.addmm(x.addmm(adjacency, x), w).argmax(dim=1)

    def check(classes: Array) -> None:
        rows, (w, b) = checks.sample(len(data.x)), data.layer.values()
        checks.argmax(classes[rows], (data.sums(rows) + data.x[rows]) @ w + b)

    spellings = {
        "joined back": """WITH sums AS (
                SELECT e.dst, sum(e.weight * n.x) AS s
                FROM edges e JOIN nodes n ON n.id = e.src GROUP BY e.dst)
            SELECT n.id, argmax(gemm(n.x + s, $w, $b)) FROM nodes n JOIN sums ON dst = n.id""",
        "subquery": """SELECT id, argmax(gemm(x + (
                SELECT sum(e.weight * m.x) FROM edges e JOIN nodes m ON m.id = e.src
                WHERE e.dst = n.id), $w) + $b)
            FROM nodes n""",
        "self-loops": """WITH looped AS (
                SELECT src, dst, weight FROM edges
                UNION ALL SELECT id, id, CAST(1 AS FLOAT) FROM nodes)
            SELECT dst, argmax(gemm(sum(weight * x), $w, $b))
            FROM looped JOIN nodes ON id = src GROUP BY dst""",
    }
    title = "Neighbour sum plus the node's own vector, through a layer, to a class"
    return Job(title, spellings, prepare, check, classes_by_id(len(data.x)))
