"""Jobs that score every pair of rows of two tables, and keep few of them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from harness import Array

from . import checks
from .corpus import CHECKED_QUERIES, Corpus, K
from .job import Dataset, Job, Peer, Tensor, blocks

DISTANCE = "cosine_distance(q.v, d.v)"
RANKING = f"OVER (PARTITION BY q.id ORDER BY {DISTANCE})"


def top_for_each(
    data: Corpus,
    title: str,
    spellings: dict[str, str],
    scores: Array,
    masking: Callable[[Peer], Callable[[Tensor], Tensor]] = lambda peer: lambda scores: scores,
) -> Job:
    def prepare(peer: Peer) -> Callable[[], Tensor]:
        docs, queries, mask = data.unit_docs(peer), peer.hold(data.queries["v"]), masking(peer)
        return lambda: mask(queries @ docs.T).topk(K).indices

    def check(ids: Array) -> None:
        for query in range(CHECKED_QUERIES):
            checks.highest(ids[query], scores[query], K, is_ordered=False)

    arrange = partial(checks.by_group, len(data.queries["id"]), K)
    return Job(f"Top {K} for each query{title}", spellings, prepare, check, arrange)


def each(data: Corpus) -> Job:
    spellings = {
        "row_number": f"""SELECT q.id, d.id FROM queries q, docs d
            QUALIFY row_number() {RANKING} <= {K}""",
        "NEAREST": f"""SELECT q.id, d.id
            FROM queries q JOIN docs d NEAREST {K} BY DISTANCE {DISTANCE}""",
        "arg_min": f"""SELECT q.id, unnest(arg_min(d.id, {DISTANCE}, {K}))
            FROM queries q CROSS JOIN docs d GROUP BY q.id""",
    }
    return top_for_each(data, "", spellings, data.similarities)


def tenant(data: Corpus) -> Job:
    def masking(peer: Peer) -> Callable[[Tensor], Tensor]:
        theirs, own = peer.hold(data.docs["tenant"]), peer.hold(data.queries["tenant"])
        return lambda scores: scores.masked_fill_(own[:, None] != theirs, -np.inf)

    spellings = {
        "row_number": f"""SELECT q.id, d.id FROM queries q JOIN docs d ON d.tenant = q.tenant
            QUALIFY row_number() {RANKING} <= {K}""",
        "rank": f"""SELECT query, doc FROM (
                SELECT q.id AS query, d.id AS doc, rank() {RANKING} AS place
                FROM docs d JOIN queries q USING (tenant))
            WHERE place <= {K}""",
        "LATERAL": f"""SELECT q.id, n.id FROM queries q, LATERAL (
            SELECT id FROM docs d WHERE d.tenant = q.tenant ORDER BY d.v <=> q.v LIMIT {K}) n""",
    }
    is_own = data.queries["tenant"][:CHECKED_QUERIES, None] == data.docs["tenant"]
    scores = np.where(is_own, data.similarities, -np.inf)
    return top_for_each(data, ", within its tenant", spellings, scores, masking)


def unseen(data: Corpus) -> Job:
    queries, docs = data.tables["seen"].values()

    def masking(peer: Peer) -> Callable[[Tensor], Tensor]:
        pairs = peer.hold(queries), peer.hold(docs)
        lowest = peer.send(np.array([-np.inf], "float32"))
        return lambda scores: scores.index_put_(pairs, lowest)

    spellings = {
        "NOT EXISTS": f"""SELECT q.id, d.id FROM queries q, docs d
            WHERE NOT EXISTS (SELECT 1 FROM seen s WHERE s.query_id = q.id AND s.doc_id = d.id)
            QUALIFY row_number() {RANKING} <= {K}""",
        "LEFT JOIN": f"""SELECT q.id, d.id FROM queries q CROSS JOIN docs d
            LEFT JOIN seen s ON s.query_id = q.id AND s.doc_id = d.id WHERE s.doc_id IS NULL
            QUALIFY row_number() {RANKING} <= {K}""",
        "NOT IN": f"""SELECT q.id, n.id FROM queries q, LATERAL (
            SELECT id FROM docs d WHERE id NOT IN (SELECT doc_id FROM seen WHERE query_id = q.id)
            ORDER BY {DISTANCE} LIMIT {K}) n""",
    }
    scores, is_checked = data.similarities.copy(), queries < CHECKED_QUERIES
    scores[queries[is_checked], docs[is_checked]] = -np.inf
    return top_for_each(data, ", without the rows that it has seen", spellings, scores, masking)


def lateral(data: Corpus) -> Job:
    spellings = {
        "comma": f"""SELECT q.id, n.id
            FROM queries q, LATERAL (SELECT id FROM docs d ORDER BY {DISTANCE} LIMIT {K}) n""",
        "LEFT JOIN": f"""SELECT q.id, n.id FROM queries q LEFT JOIN LATERAL (
                SELECT id, 1 - {DISTANCE} AS similarity FROM docs d
                ORDER BY similarity DESC, id LIMIT {K}) n ON true""",
        "CROSS APPLY": f"""SELECT q.id, n.id FROM queries q CROSS APPLY (
            SELECT id FROM docs d ORDER BY d.v <=> q.v FETCH FIRST {K} ROWS ONLY) n""",
    }
    return top_for_each(data, ", by LATERAL", spellings, data.similarities)


def centres(data: Corpus) -> Job:
    docs, points = data.docs["v"], data.tables["centres"]["v"]

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        x, c = peer.hold(docs), peer.hold(points)
        squares = (c * c).sum(dim=1)
        return lambda: peer.map_rows(lambda x: squares.addmm(x, c.T, alpha=-2).argmin(dim=1), x)

    def check(nearest: Array) -> None:
        rows, c = checks.sample(len(docs)), points.astype("float64")
        checks.argmax(nearest[rows], 2 * docs[rows] @ c.T - (c * c).sum(axis=1))

    spellings = {
        "DISTINCT ON": """SELECT DISTINCT ON (d.id) d.id, c.id FROM docs d CROSS JOIN centres c
            ORDER BY d.id, l2_distance(d.v, c.v)""",
        "arg_min": """SELECT d.id, arg_min(c.id, l2_distance(d.v, c.v))
            FROM docs d, centres c GROUP BY d.id""",
        "subquery": """SELECT d.id, (SELECT c.id FROM centres c ORDER BY c.v <-> d.v LIMIT 1)
            FROM docs d""",
    }
    title = f"Each row's nearest of {len(points)} centres"
    return Job(title, spellings, prepare, check, partial(checks.by_id, len(docs)))


class Duplicates(Dataset):
    """One row in a hundred is another with a little noise. No other pair comes close."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        rows, width = self.size(50_000, 100), self.size(384, 32)
        vectors = self.vectors(rows, width)
        self.pairs = np.sort(self.random.choice(rows, (rows // 100 + 2, 2), replace=False), axis=1)
        originals, copies = self.pairs.T
        vectors[copies] = vectors[originals] + 0.1 * self.vectors(len(copies), width)
        self.tables = {"posts": {"id": np.arange(rows), "v": vectors}}


def duplicates(data: Duplicates) -> Job:
    vectors = data.tables["posts"]["v"]

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        x = peer.torch.nn.functional.normalize(peer.hold(vectors), dim=1)

        def from_block(block: slice) -> Tensor:
            pairs = (x[block] @ x[block.start :].T > 0.95).nonzero()
            return pairs[pairs[:, 0] < pairs[:, 1]] + block.start

        return lambda: peer.torch.cat([from_block(block) for block in blocks(len(x), 4096)])

    def check(pairs: Array) -> None:
        is_same = sorted(pairs.tolist()) == sorted(data.pairs.tolist())
        checks.require(is_same, f"these {len(pairs):,} pairs are not the planted ones")

    spellings = {
        "ON": """SELECT a.id, b.id
            FROM posts a JOIN posts b ON a.id < b.id AND cosine_distance(a.v, b.v) < 0.05""",
        "WHERE": """SELECT a.id, b.id FROM posts a, posts b
            WHERE cosine_similarity(a.v, b.v) > 0.95 AND b.id > a.id""",
        "CTE": """WITH pairs AS (
                SELECT a.id AS one, b.id AS other, 1 - cosine_distance(a.v, b.v) AS similarity
                FROM posts a CROSS JOIN posts b)
            SELECT one, other FROM pairs WHERE one < other AND similarity > 0.95""",
    }
    title = f"Near-duplicate pairs among {len(vectors):,}"
    return Job(title, spellings, prepare, check, lambda *ids: np.stack(ids, axis=1))


class Tokens(Dataset):
    """Documents of equal length, with a vector for each token, and the terms of one query."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.docs, self.length = self.size(10_000, 30), self.size(100, 5)
        width, terms = self.size(128, 8), self.size(32, 4)
        self.tokens = self.vectors(self.docs * self.length, width)
        self.terms = self.vectors(terms, width)
        self.tables = {
            "tokens": {"doc": np.arange(self.docs).repeat(self.length), "v": self.tokens},
            "terms": {"id": np.arange(terms), "v": self.terms},
        }
        self.parameters = {"terms": self.terms}


def late(data: Tokens) -> Job:
    shape = (data.docs, data.length, -1)

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        tokens, terms = peer.hold(data.tokens), peer.hold(data.terms)
        return lambda: (tokens @ terms.T).view(shape).amax(dim=1).sum(dim=1).topk(K).indices

    terms = data.terms.astype("float64")
    products = np.vstack([data.tokens[block] @ terms.T for block in blocks(len(data.tokens))])
    scores = products.reshape(shape).max(axis=1).sum(axis=1)
    spellings = {
        "max": f"""SELECT doc FROM (
                SELECT t.doc, max(inner_product(t.v, q.v)) AS best
                FROM tokens t, terms q GROUP BY t.doc, q.id)
            GROUP BY doc ORDER BY sum(best) DESC LIMIT {K}""",
        "row_number": f"""WITH best AS (
                SELECT t.doc, inner_product(t.v, q.v) AS score FROM terms q CROSS JOIN tokens t
                QUALIFY row_number() OVER (PARTITION BY q.id, t.doc ORDER BY score DESC) = 1)
            SELECT doc FROM best GROUP BY doc ORDER BY sum(score) DESC LIMIT {K}""",
        "matrix": f"""SELECT doc FROM tokens GROUP BY doc
            ORDER BY array_sum(vec_max(gemm(v, transpose($terms)))) DESC LIMIT {K}""",
    }
    return Job("Late interaction", spellings, prepare, lambda ids: checks.highest(ids, scores, K))
