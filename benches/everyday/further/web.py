"""The words of pages, and the links between them."""

from collections.abc import Callable

import numpy as np
from harness import Array

from .. import checks
from ..job import Dataset, Job, Peer, Tensor
from .skew import distinct_pairs, zipf

DAMPING = 0.85
ITERATIONS = 20


class Corpus(Dataset):
    """How often each term occurs in each document."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.docs, self.terms = self.size(50_021, 19), self.size(120_011, 47)
        words = self.size(4_000_037, 503)
        doc, term, n = distinct_pairs(
            zipf(self.random, self.docs, words, 0.5), zipf(self.random, self.terms, words)
        )
        self.tables = {
            "docs": {"id": np.arange(self.docs)},
            "counts": {"doc": doc, "term": term, "n": n},
        }


def tfidf(data: Corpus) -> Job:
    docs, terms, counts = (data.tables["counts"][name] for name in ("doc", "term", "n"))

    def peer(on: Peer) -> Callable[[], Tensor]:
        doc, term, n = on.hold(docs), on.hold(terms), on.hold(counts)

        def run() -> Tensor:
            idf = (data.docs / term.bincount()).log() + 1
            weights = n.float().log_().add_(1).mul_(idf[term])
            squares = weights.new_zeros(data.docs).scatter_add_(0, doc, weights.square())
            return weights.mul_(squares.rsqrt()[doc])

        return run

    def check(found: Array) -> None:
        weights = (1 + np.log(counts)) * (1 + np.log(data.docs / np.bincount(terms)))[terms]
        checks.close(found, weights / np.sqrt(np.bincount(docs, weights**2))[docs])

    def arrange(doc: Array, term: Array, weights: Array) -> tuple[Array]:
        order = np.argsort(doc * data.terms + term)
        is_same = np.array_equal(doc[order], docs) and np.array_equal(term[order], terms)
        checks.require(is_same, "a pair is missing, extra or repeated")
        return (weights[order],)

    return Job(
        "TF-IDF weights, scaled to a length of 1 for each document",
        {
            "joins": """
                WITH rarity AS (
                    SELECT term, 1 + ln((SELECT count(*) FROM docs)::DOUBLE / count(*)) AS idf
                    FROM counts GROUP BY term),
                weighted AS (
                    SELECT doc, term, (1 + ln(n::DOUBLE)) * idf AS w
                    FROM counts JOIN rarity USING (term)),
                lengths AS (SELECT doc, sqrt(sum(w * w)) AS l2 FROM weighted GROUP BY doc)
                SELECT doc, term, w / l2 AS weight FROM weighted JOIN lengths USING (doc)""",
            "windows": """
                WITH corpus AS (SELECT count(*)::DOUBLE AS total FROM docs),
                weighted AS (
                    SELECT doc, term, (1 + ln(n::DOUBLE))
                           * (1 + ln(total / count(*) OVER (PARTITION BY term))) AS w
                    FROM counts, corpus)
                SELECT doc, term, w / sqrt(sum(w * w) OVER (PARTITION BY doc)) AS weight
                FROM weighted""",
        },
        peer,
        check,
        arrange,
    )


class Links(Dataset):
    """A few pages draw most of the links, and a tenth of the pages have none of their own."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.pages, draws = self.size(400_009, 43), self.size(3_000_017, 211)
        src, dst, _ = distinct_pairs(
            zipf(self.random, self.pages, draws, 0.6), zipf(self.random, self.pages, draws, 0.9)
        )
        is_kept = (src != dst) & (src % 10 > 0)
        self.tables = {
            "pages": {"id": np.arange(self.pages)},
            "links": {"src": src[is_kept], "dst": dst[is_kept]},
        }


def pagerank(data: Links) -> Job:
    src, dst, n = data.tables["links"]["src"], data.tables["links"]["dst"], data.pages

    def peer(on: Peer) -> Callable[[], Tensor]:
        torch = on.torch
        # gemmdb keeps a graph between calls, so the peer keeps its matrix.
        degrees = on.send(np.bincount(src, minlength=n))
        ends = on.send(np.stack([dst, src]))
        shares = 1 / degrees[ends[1]]
        walk = torch.sparse_coo_tensor(ends, shares, (n, n), check_invariants=True).to_sparse_csr()
        # The sparse kernels take 32-bit indices, and would convert others at each product.
        starts, columns = walk.crow_indices().int(), walk.col_indices().int()
        walk = torch.sparse_csr_tensor(
            starts, columns, walk.values(), (n, n), check_invariants=True
        )
        dead_ends = (degrees == 0).float()

        def run() -> Tensor:
            rank = torch.full((n,), 1 / n, device=on.device)
            for _ in range(ITERATIONS):
                restart = (1 - DAMPING + DAMPING * dead_ends.dot(rank)) / n
                rank = (walk @ rank).mul_(DAMPING).add_(restart)
            return rank

        return run

    def check(found: Array) -> None:
        degrees, rank = np.bincount(src, minlength=n), np.full(n, 1 / n)
        for _ in range(ITERATIONS):
            received = np.bincount(dst, (rank / np.maximum(degrees, 1))[src], n)
            rank = (1 - DAMPING) / n + DAMPING * (received + rank[degrees == 0].sum() / n)
        # A hub adds up tens of thousands of nearly equal shares, whose rounding does not cancel.
        checks.close(found, rank, 1e-4)

    return Job(
        f"{ITERATIONS} iterations of PageRank",
        {
            "tables": f"""
                SELECT id, rank FROM pagerank(links, iterations => {ITERATIONS}, nodes => pages)""",
            "subqueries": f"""
                SELECT p.id, r.rank
                FROM pages p JOIN pagerank(
                    (SELECT src, dst FROM links), nodes => (SELECT id FROM pages),
                    damping => {DAMPING}, iterations => {ITERATIONS}) r ON r.id = p.id""",
        },
        peer,
        check,
        lambda ids, ranks: (checks.by_id(n, ids, ranks),),
    )
