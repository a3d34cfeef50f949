"""Training a recommender, and evaluating it."""

from collections.abc import Callable

import numpy as np
from harness import Array

from .. import checks
from ..job import Dataset, Job, Peer, Tensor
from .skew import distinct_pairs, zipf

PENALTY = 0.1


class Ratings(Dataset):
    """Most users rate a few items, and some rate thousands."""

    def __init__(self, is_smoke: bool) -> None:
        super().__init__(is_smoke)
        self.users, self.items = self.size(30_011, 53), self.size(26_744, 41)
        self.factors, self.tested = self.size(40, 5), self.size(4_001, 11)
        draws = self.size(1_200_007, 601)
        user, item, _ = distinct_pairs(
            zipf(self.random, self.users, draws, 0.8), zipf(self.random, self.items, draws, 0.9)
        )
        arrival = self.random.permutation(len(user))
        self.tables = {
            "users": {"id": np.arange(self.users), "f": self.vectors(self.users, self.factors)},
            "items": {"id": np.arange(self.items), "f": self.vectors(self.items, self.factors)},
            "ratings": {
                "user_id": user[arrival],
                "item_id": item[arrival],
                "rating": self.random.integers(1, 6, len(user)).astype("float32"),
            },
            "held_out": {
                "id": np.arange(self.tested),
                "user_id": self.random.choice(self.users, self.tested, replace=False),
                "item_id": self.random.integers(self.items, size=self.tested),
            },
        }


def _padded_histories(data: Ratings) -> list[tuple[Array, Array, Array]]:
    """Users with histories of like length, their items and their ratings.

    The padding is an item past the last, with a rating of 0.
    """
    ratings = data.tables["ratings"]
    order = np.argsort(ratings["user_id"], kind="stable")
    item = np.append(ratings["item_id"][order], data.items)
    rating = np.append(ratings["rating"][order], np.float32(0))
    counts = np.bincount(ratings["user_id"])
    starts, buckets = counts.cumsum() - counts, np.ceil(np.log2(counts))
    histories = []
    for bucket in np.unique(buckets):
        users = np.flatnonzero(buckets == bucket)
        steps = np.arange(counts[users].max())
        rows = np.where(steps < counts[users, None], starts[users, None] + steps, -1)
        histories.append((users, item[rows], rating[rows]))
    return histories


def als_step(data: Ratings) -> Job:
    ratings, factors = data.tables["ratings"], data.tables["items"]["f"]

    def peer(on: Peer) -> Callable[[], Tensor]:
        torch, items = on.torch, on.hold(factors)
        # Every step of ALS reads the same histories, so they are laid out once.
        most = 1024 if on.device == "cpu" else data.users
        batches = [
            batch
            for history in _padded_histories(data)
            for batch in zip(*(on.send(part).split(most) for part in history), strict=True)
        ]

        def run() -> Tensor:
            padded = torch.nn.functional.pad(items, (0, 0, 0, 1))
            penalty = PENALTY * torch.eye(data.factors, device=on.device)
            solved = items.new_empty(data.users, data.factors)
            for users, rated, stars in batches:
                x = torch.nn.functional.embedding(rated, padded)
                gram = torch.baddbmm(penalty, x.mT, x)
                solved[users] = torch.linalg.solve(gram, (stars[:, None] @ x)[:, 0])
            return solved

        return run

    def check(found: Array) -> None:
        counts = np.bincount(ratings["user_id"])
        users = np.append(checks.sample(data.users)[:200], counts.argmax())
        expected = []
        for user in users:
            rows = np.flatnonzero(ratings["user_id"] == user)
            x = factors[ratings["item_id"][rows]].astype("float64")
            gram = x.T @ x + PENALTY * np.eye(data.factors)
            expected.append(np.linalg.solve(gram, x.T @ ratings["rating"][rows]))
        # The condition of the normal equations multiplies the rounding of f32.
        checks.close(found[users], np.array(expected), 1e-4)

    return Job(
        "Half a step of ALS: a ridge regression for each user",
        {
            "ridge": f"""
                SELECT r.user_id, ridge(i.f, r.rating, {PENALTY}) AS f
                FROM ratings r JOIN items i ON i.id = r.item_id GROUP BY r.user_id""",
            "normal equations": f"""
                SELECT r.user_id,
                       solve(sum(outer_product(i.f, i.f)) + {PENALTY} * eye({data.factors}),
                             sum(r.rating * i.f)) AS f
                FROM ratings r JOIN items i ON i.id = r.item_id GROUP BY r.user_id""",
        },
        peer,
        check,
        lambda ids, solved: (checks.by_id(data.users, ids, solved),),
    )


def held_out_rank(data: Ratings) -> Job:
    users, items = data.tables["users"]["f"], data.tables["items"]["f"]
    tested, wanted = data.tables["held_out"]["user_id"], data.tables["held_out"]["item_id"]

    def peer(on: Peer) -> Callable[[], Tensor]:
        u, v, who, what = on.hold(users), on.hold(items), on.hold(tested), on.hold(wanted)
        most = 64 if on.device == "cpu" else data.tested

        def rank(user: Tensor, item: Tensor) -> Tensor:
            scores = u[user] @ v.T
            # In place, since a sum of booleans would first copy them to int64.
            return scores.gt_(scores.gather(1, item[:, None])).sum(1).long() + 1

        return lambda: on.torch.cat(list(map(rank, who.split(most), what.split(most))))

    def check(found: Array) -> None:
        rows = checks.sample(data.tested)[:300]
        scores = users[tested[rows]].astype("float64") @ items.T
        lead = scores - np.take_along_axis(scores, wanted[rows, None], axis=1)
        best, worst = (lead > checks.TOLERANCE).sum(1) + 1, (lead > -checks.TOLERANCE).sum(1)
        checks.require(((best <= found[rows]) & (found[rows] <= worst)).all(), "a rank is wrong")

    targets = """
        WITH targets AS (
            SELECT h.id, h.item_id, u.f, inner_product(u.f, i.f) AS score
            FROM held_out h JOIN users u ON u.id = h.user_id JOIN items i ON i.id = h.item_id)"""
    return Job(
        "The rank of each held-out item among all items, for MRR and NDCG",
        {
            "filtered count": f"""{targets}
                SELECT t.id, 1 + count(*) FILTER (
                    WHERE i.id <> t.item_id AND inner_product(t.f, i.f) > t.score) AS place
                FROM targets t CROSS JOIN items i GROUP BY t.id""",
            "subquery": f"""{targets}
                SELECT t.id, 1 + (
                    SELECT count(*) FROM items i
                    WHERE i.id <> t.item_id AND inner_product(t.f, i.f) > t.score) AS place
                FROM targets t""",
        },
        peer,
        check,
        lambda ids, places: (checks.by_id(data.tested, ids, places),),
    )
