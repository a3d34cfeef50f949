"""The choices that all parts of one query share, and the query that comes of them."""

import re
from dataclasses import dataclass
from typing import Any

from ..grammar.scope import Dice
from .bounds import Value, number
from .dataset import Dataset, literal, type_of

_PARAMETER = re.compile(r"«(\d+)»")
_LONGEST_LITERAL = 320
# Above this, a bound would let a wrong answer pass.
_LOOSEST_BOUND = 0.01


class TooInexact(Exception):
    """Rounding leaves too much of the answer open, so the query is drawn again."""


@dataclass(frozen=True)
class Parameter:
    value: Any
    bits: int = 0
    """0 for a plain number."""
    shape: tuple[int, ...] = ()

    @property
    def sql(self) -> str:
        text = literal(self.value)
        return f"CAST({text} AS {type_of(self.shape, self.bits)})" if self.shape else text


@dataclass(frozen=True)
class Statement:
    sql: str
    parameters: tuple[Parameter, ...] = ()


@dataclass(frozen=True)
class Query:
    statement: Statement
    errors: tuple[float, ...]
    """How far each column may be from its exact value."""
    is_ordered: bool = False
    candidates: Statement | None = None
    """For a ranking whose ties are open: (its first column, its second, the score) of each row
    that it ranks. Rows with one score may stand in for each other."""


class Composer(Dice):
    def __init__(self, seed: str, data: Dataset) -> None:
        super().__init__(seed)
        self.data = data
        self.nesting = self.choice((0, 0, 0, 1, 1, 2))
        """How many more queries may stand where a table would."""
        self.is_nested = False
        self._has_parameters = self.chance(0.4)
        self._parameters: list[Parameter] = []
        self._ctes: dict[str, str] = {}

    def number(self, *values: float) -> Value:
        value = self.choice(values)
        if self._has_parameters and self.chance(0.3):
            return number(value, self._parameter(Parameter(value)))
        return number(value)

    def constant(self, *shape: int, model: str = "") -> Value:
        """A vector or a matrix. `model` is that table's alias, if it is joined."""
        stored = self.data.columns["model"][f"m{'_'.join(map(str, shape))}"]
        if model and self.chance(0.7):
            return stored.named(f"{model}.{stored.sql}")
        given = Parameter(self.data.numbers(self, shape), self.data.bits(self), shape)
        value = Value(given.sql, shape[-1], given.bits, 2, self.data.grain)
        if self._has_parameters and self.chance(0.8):
            return value.named(self._parameter(given))
        if len(given.sql) < _LONGEST_LITERAL and self.chance(0.6):
            return value
        return stored.named(f"(SELECT {stored.sql} FROM model)")

    def source(self, sql: str) -> str:
        """A query as something to select from."""
        if self.chance(0.5):
            return f"({sql})"
        self._ctes[name := self.name("cte")] = sql
        return name

    def query(
        self, sql: str, columns: list[Value | str], is_ordered: bool = False, candidates: str = ""
    ) -> Query:
        """A column that is given as text is exact."""
        errors = tuple(0 if isinstance(it, str) else it.error for it in columns)
        if not all(it <= _LOOSEST_BOUND for it in errors):
            raise TooInexact
        ranked = self._statement(candidates) if candidates else None
        return Query(self._statement(sql), errors, is_ordered, ranked)

    def _parameter(self, parameter: Parameter) -> str:
        self._parameters.append(parameter)
        return f"«{len(self._parameters) - 1}»"

    def _statement(self, sql: str) -> Statement:
        """Puts in the CTEs and the parameters that `sql` uses."""
        ctes: list[str] = []
        for name in reversed(self._ctes):
            if re.search(rf"\b{name}\b", " ".join((sql, *ctes))):
                ctes.insert(0, f"{name} AS ({self._ctes[name]})")
        sql = f"WITH {', '.join(ctes)} {sql}" if ctes else sql
        used = list(dict.fromkeys(_PARAMETER.findall(sql)))
        sql = _PARAMETER.sub(lambda it: f"${used.index(it[1]) + 1}", sql)
        return Statement(sql, tuple(self._parameters[int(it)] for it in used))


def listed(columns: list[Value | str]) -> str:
    """A select list, in which no two columns have one name."""
    texts = (it if isinstance(it, str) else it.sql for it in columns)
    return ", ".join(f"{text} AS c{place}" for place, text in enumerate(texts, 1))


def where(conditions: list[str]) -> str:
    return f" WHERE {' AND '.join(conditions)}" if conditions else ""
