"""A statement with its data, which a seed and an index determine."""

import functools
from dataclasses import dataclass
from random import Random

from .dataset import Dataset, random_dataset
from .grammar.scope import Dice
from .grammar.statements import Statement, random_statement

STATEMENTS_PER_DATASET = 250


@dataclass(frozen=True)
class Case:
    dataset: Dataset
    statement: Statement

    def script(self) -> list[str]:
        """What to paste into gemmdb's shell."""
        lines = [*self.dataset.for_gemmdb(), self.statement.node.render({})]
        if self.dataset.has_parameters:
            lines.insert(0, "-- Its numbers were given as parameters")
        if self.statement.target:
            lines.append(f"SELECT * FROM {self.statement.target}")
        return lines


def generate(seed: int, index: int) -> Case:
    dataset = _dataset(seed, index // STATEMENTS_PER_DATASET)
    return Case(dataset, random_statement(Dice(f"statement {seed} {index}"), dataset))


@functools.lru_cache(maxsize=1)
def _dataset(seed: int, number: int) -> Dataset:
    return random_dataset(Random(f"dataset {seed} {number}"))
