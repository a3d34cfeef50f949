"""A query with its data, which a seed and an index determine."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..grammar.scope import Dice
from . import endings, pairs, products, relations
from .composer import Composer, Query, TooInexact
from .dataset import Dataset, Table

QUERIES_PER_DATASET = 100

KINDS: dict[str, tuple[int, Callable[[Composer], Query]]] = {
    "map": (16, lambda dice: endings.any_ending(relations.scan(dice))),
    "gather": (14, lambda dice: endings.any_ending(relations.gather(dice))),
    "joined-back": (8, lambda dice: endings.any_ending(relations.joined_back(dice))),
    "search": (8, endings.search),
    "pairs-limit": (2, pairs.limit),
    "pairs-window": (7, pairs.window),
    "pairs-distinct-on": (2, pairs.distinct_on),
    "pairs-lateral": (4, pairs.lateral),
    "pairs-subquery": (2, pairs.subquery),
    "pairs-nearest": (3, pairs.nearest),
    "pairs-arg-min": (3, pairs.arg_min),
    "pairs-threshold": (7, pairs.threshold),
    "pairs-aggregate": (8, pairs.aggregate),
    "product": (16, products.product),
}
"""Each with its share of a hundred queries."""


@dataclass(frozen=True)
class Case:
    kind: str
    is_nested: bool
    settings: tuple[str, ...]
    tables: tuple[Table, ...]
    """Those that the query reads."""
    query: Query

    def script(self) -> list[str]:
        """What to paste into gemmdb's shell."""
        lines = [*(line for table in self.tables for line in table.create()), *self.settings]
        statement = self.query.statement
        if not statement.parameters:
            return [*lines, statement.sql]
        arguments = ", ".join(it.sql for it in statement.parameters)
        return [*lines, f"PREPARE query AS {statement.sql}", f"EXECUTE query({arguments})"]


def generate(seed: int, index: int, kinds: Sequence[str] = ()) -> Case | None:
    """None if the case is of a kind that is not wanted."""
    data = _dataset(seed, index // QUERIES_PER_DATASET)
    dice = Composer(f"query {seed} {index}", data)
    [kind] = dice.choices(list(KINDS), [share for share, _ in KINDS.values()])
    if kinds and not kind.startswith(tuple(kinds)):
        return None
    while True:
        try:
            query = KINDS[kind][1](dice)
            break
        except TooInexact:
            dice = Composer(str(dice.random()), data)
    words = set(re.findall(r"\w+", query.statement.sql))
    tables = tuple(table for name, table in data.tables.items() if name in words)
    return Case(kind, dice.is_nested, data.settings, tables, query)


@functools.lru_cache(maxsize=1)
def _dataset(seed: int, number: int) -> Dataset:
    return Dataset(Dice(f"tensors {seed} {number}"))
