"""Searches for one query vector."""

from collections.abc import Callable

import numpy as np
from harness import Array

from . import checks
from .corpus import Corpus, K
from .job import Job, Peer, Tensor


def cosines(data: Corpus, peer: Peer) -> Callable[[], Tensor]:
    """The query comes from the host each time, as a parameter does."""
    docs, query = data.unit_docs(peer), data.queries["v"][0]
    return lambda: docs @ peer.send(query / np.linalg.norm(query))


def best_of(scores: Array) -> Callable[[Array], None]:
    return lambda ids: checks.highest(ids, scores, K)


def unfiltered(data: Corpus, title: str, spellings: dict[str, str]) -> Job:
    def prepare(peer: Peer) -> Callable[[], Tensor]:
        scores = cosines(data, peer)
        return lambda: scores().topk(K).indices

    return Job(title, spellings, prepare, best_of(data.similarities[0]), lambda ids, *_: ids)


def top(data: Corpus) -> Job:
    spellings = {
        "LIMIT": f"SELECT id FROM docs ORDER BY cosine_distance(v, $query) LIMIT {K}",
        "<=>": f"""SELECT id FROM docs ORDER BY v <=> (SELECT v FROM queries WHERE id = 0)
            FETCH FIRST {K} ROWS ONLY""",
        "rank": f"""SELECT id FROM (
                SELECT id, rank() OVER (ORDER BY cosine_distance(v, $query)) AS place FROM docs)
            WHERE place <= {K} ORDER BY place""",
    }
    return unfiltered(data, f"Top {K} by distance", spellings)


def filtered(data: Corpus) -> Job:
    def prepare(peer: Peer) -> Callable[[], Tensor]:
        scores, price = cosines(data, peer), peer.hold(data.docs["price"])
        return lambda: scores().masked_fill_(price >= 50, -np.inf).topk(K).indices

    spellings = {
        "WHERE": f"""SELECT id FROM docs WHERE price < 50
            ORDER BY cosine_distance(v, $query) LIMIT {K}""",
        "CTE": f"""WITH scored AS (SELECT *, cosine_distance(v, $query) AS distance FROM docs)
            SELECT id FROM scored WHERE price < 50 ORDER BY distance, id LIMIT {K}""",
        "joined query": f"""SELECT d.id FROM docs d, queries q WHERE q.id = 0 AND d.price < 50
            ORDER BY cosine_distance(d.v, q.v) LIMIT {K}""",
    }
    scores = np.where(data.docs["price"] < 50, data.similarities[0], -np.inf)
    return Job(f"Top {K} with a filter", spellings, prepare, best_of(scores))


def similarity(data: Corpus) -> Job:
    spellings = {
        "1 - distance": f"""SELECT id, 1 - cosine_distance(v, $query) AS similarity FROM docs
            ORDER BY similarity DESC LIMIT {K}""",
        "cosine_similarity": f"""SELECT id FROM docs
            ORDER BY cosine_similarity(v, $query) DESC LIMIT {K}""",
        "written out": f"""SELECT id FROM docs
            ORDER BY inner_product(v, $query) / (norm(v) * norm($query)) DESC LIMIT {K}""",
    }
    return unfiltered(data, f"Top {K} by `1 - distance`", spellings)


def mixed(data: Corpus) -> Job:
    def prepare(peer: Peer) -> Callable[[], Tensor]:
        scores, popularity = cosines(data, peer), peer.hold(data.docs["popularity"]).float()
        return lambda: scores().lerp_(popularity, 0.1).topk(K).indices

    spellings = {
        "score": f"""SELECT id FROM docs
            ORDER BY 0.9 * (1 - cosine_distance(v, $query)) + 0.1 * popularity DESC LIMIT {K}""",
        "cost": f"SELECT id FROM docs ORDER BY (v <=> $query) - popularity / 9 LIMIT {K}",
        "row_number": f"""WITH scored AS (
                SELECT id, popularity, 1 - cosine_distance(v, $query) AS similarity FROM docs)
            SELECT id, row_number() OVER (ORDER BY 9 * similarity + popularity DESC) AS place
            FROM scored QUALIFY place <= {K} ORDER BY place""",
    }
    check = best_of(0.9 * data.similarities[0] + 0.1 * data.docs["popularity"])
    title = f"Top {K} by a score that mixes in a column"
    return Job(title, spellings, prepare, check, lambda ids, *_: ids)


def joined(data: Corpus) -> Job:
    stock = data.tables["stock"]
    units = checks.by_id(len(stock["units"]), stock["doc_id"], stock["units"])

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        scores, by_doc = cosines(data, peer), peer.send(units)
        return lambda: scores().masked_fill_(by_doc <= 0, -np.inf).topk(K).indices

    ending = f"ORDER BY cosine_distance(d.v, $query) LIMIT {K}"
    spellings = {
        "JOIN": f"""SELECT d.id FROM docs d JOIN stock s ON s.doc_id = d.id
            WHERE s.units > 0 {ending}""",
        "IN": f"""SELECT id FROM docs d
            WHERE id IN (SELECT doc_id FROM stock WHERE units > 0) {ending}""",
        "EXISTS": f"""SELECT id FROM docs d
            WHERE EXISTS (SELECT 1 FROM stock s WHERE s.doc_id = d.id AND s.units > 0) {ending}""",
    }
    scores = np.where(units > 0, data.similarities[0], -np.inf)
    return Job(f"Top {K}, filtered through a join", spellings, prepare, best_of(scores))


def radius(data: Corpus) -> Job:
    least = 0.3 if data.is_smoke else 0.16
    most = round(1 - least, 2)

    def prepare(peer: Peer) -> Callable[[], Tensor]:
        scores = cosines(data, peer)
        return lambda: (scores() > least).nonzero().flatten()

    def check(ids: Array) -> None:
        checks.above(ids, data.similarities[0], least)

    spellings = {
        "WHERE": f"SELECT id FROM docs WHERE cosine_distance(v, $query) < {most}",
        "subquery": f"""SELECT id, similarity
            FROM (SELECT id, 1 - cosine_distance(v, $query) AS similarity FROM docs)
            WHERE similarity > {least}""",
        "ON": f"SELECT d.id FROM queries q JOIN docs d ON (d.v <=> q.v) < {most} WHERE q.id = 0",
    }
    return Job("All rows within a radius", spellings, prepare, check, lambda ids, *_: ids)
