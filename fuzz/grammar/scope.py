"""What a part of a statement may refer to, and the choices that all its parts share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from ..dataset import Table
from ..tree import Node, sql
from ..values import Type

_SCALAR_WEIGHTS = {
    Type.INTEGER: 10,
    Type.DOUBLE: 3,
    Type.TEXT: 3,
    Type.DECIMAL: 1.5,
    Type.BOOLEAN: 1.5,
    Type.FLOAT: 1,
    Type.DATE: 1,
}


class Dice(Random):
    """The random choices of one statement."""

    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self._names = 0
        self._fuel = self.choice((0, 0, 1, 1, 1, 1, 2, 2, 3, 4))

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def grows(self, probability: float) -> bool:
        """Whether to add a join or a nested query. A statement has room for only a few."""
        if self._fuel == 0 or not self.chance(probability):
            return False
        self._fuel -= 1
        return True

    def name(self, prefix: str) -> str:
        """A name that the statement has not used."""
        self._names += 1
        return f"{prefix}{self._names}"

    def scalar_type(self) -> Type:
        return self.choices(list(_SCALAR_WEIGHTS), list(_SCALAR_WEIGHTS.values()))[0]

    def outputs(self, most: int) -> list[Output]:
        return [
            Output(self.name("c"), Type.LIST if self.chance(0.04) else self.scalar_type())
            for _ in range(self.randint(1, most))
        ]


@dataclass(frozen=True)
class Output:
    """A column of a query. Its name tags all that must go if the shrinker leaves it out."""

    name: str
    type: Type


@dataclass(frozen=True)
class Column:
    """A column that is in scope, or a grouping key that is an expression."""

    source: Node | str
    type: Type
    is_summable: bool = False

    def reference(self) -> Node:
        return sql("{}", sql("{}", self.source), sort=self.type)


@dataclass(frozen=True)
class Scope:
    dice: Dice
    tables: Sequence[Table]
    ctes: tuple[tuple[str, Sequence[Output]], ...] = ()
    columns: Sequence[Column] = ()
    outer: Sequence[Column] = ()
    """The columns of the enclosing queries."""
    key: Sequence[Node] = ()
    """What tells the rows apart, if that is known."""
    ungrouped: Scope | None = None
    """The scope of an aggregate's argument, where there may be aggregates."""
    has_windows: bool = False

    def nested(self) -> Scope:
        """The scope in which a subquery starts."""
        named = [it for it in self.columns if isinstance(it.source, str)]
        return Scope(self.dice, self.tables, self.ctes, outer=[*self.outer, *named])

    def over(self, columns: Sequence[Column], key: Sequence[Node] = ()) -> Scope:
        return replace(self, columns=columns, key=key)

    def scalars(self) -> list[Column]:
        """The columns that can be compared and sorted."""
        return [it for it in self.columns if it.type is not Type.LIST]
