"""Small seeded tables of vectors, edges and cells, full of what kernels get wrong."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ..grammar.scope import Dice
from .bounds import DOUBLE, FLOAT, Value

GROUPS = 5
CELL_TABLES = ("ta", "tb", "tc", "td")
_TYPES = {FLOAT: "FLOAT", DOUBLE: "DOUBLE"}


def type_of(shape: tuple[int, ...], bits: int) -> str:
    return _TYPES[bits] + "".join(f"[{size}]" for size in reversed(shape))


def literal(cell: Any) -> str:
    if cell is None:
        return "NULL"
    if isinstance(cell, list) or isinstance(cell, float) and not math.isfinite(cell):
        return f"'{str(cell).replace('nan', 'NaN').replace('None', 'NULL')}'"
    return repr(cell)


@dataclass(frozen=True)
class Table:
    name: str
    definition: str
    rows: tuple[str, ...]
    """Each as in VALUES."""
    first_insert: float
    """The share of the remaining rows in each INSERT. Later ones are too small to be merged."""

    def create(self) -> list[str]:
        lines, rest = [f"CREATE OR REPLACE TABLE {self.name} ({self.definition})"], self.rows
        while rest:
            count = math.ceil(len(rest) * self.first_insert)
            lines.append(f"INSERT INTO {self.name} VALUES {', '.join(rest[:count])}")
            rest = rest[count:]
        return lines


class Dataset:
    """`docs` and `probes` are (id, g, w, x), `edges` is (id, src, dst, w, n), and `model` is one
    row of matrices and vectors. The others are (i, j, v)."""

    def __init__(self, dice: Dice) -> None:
        self._dice = dice
        is_large = dice.chance(0.12)
        self.width = dice.choice((4, 16, 33, 64) if is_large else (1, 2, 3, 3, 4, 4, 5, 8))
        self.hidden = dice.choice([it for it in (1, 2, 3, 6, 17) if it != self.width])
        self.grain = dice.choice((1, 1, 0.5, 0))
        """0 for numbers that are not round, among which are near ties."""
        self._scales = (1e-20, 1e-6, 1e5, 1e20) if not self.grain and dice.chance(0.25) else ()
        self._specials = dice.choice(((), (), (math.nan,), (math.nan, math.inf, -math.inf)))
        self._nulls = dice.choice((0, 0.1, 0.1, 0.3))
        self._bits = dice.choice(((FLOAT,), (FLOAT,), (DOUBLE,), (FLOAT, DOUBLE)))
        self._insert = dice.choice((1, 0.8, 0.8))
        self.tables: dict[str, Table] = {}
        self.columns: dict[str, dict[str, Value]] = {}
        self.fan_out: dict[str, int] = {}
        """The most cells of a table that share an i or a j."""

        docs = dice.randint(130, 300) if is_large else dice.randint(1, 30)
        self.id_limit = docs + 24
        self._add_items("docs", docs)
        self._add_items("probes", dice.choice((1, 2, 3, 5, 9, 20)))
        self._add_edges(docs, dice.randint(docs, 3 * docs))
        self._add_model()
        keys = dice.choice(("BIGINT", "BIGINT", "INT", "TEXT"))
        for name in CELL_TABLES:
            self._add_cells(name, keys, dice.randint(7, 10) if is_large else dice.randint(2, 5))
        self.settings = (
            f"SET datafusion.execution.target_partitions = {dice.choice((1, 2, 4))}",
            f"SET datafusion.execution.batch_size = {dice.choice((7 + 93 * is_large, 8192))}",
            f"SET compute.threads = {dice.choice((1, 2, 3))}",
        )

    def bits(self, dice: Dice) -> int:
        return dice.choice(self._bits)

    def numbers(self, dice: Dice, shape: tuple[int, ...]) -> Any:
        """A finite number of at most 2, or nested lists of them."""
        if shape:
            return [self.numbers(dice, shape[1:]) for _ in range(shape[0])]
        if not self.grain:
            return round(dice.uniform(-2, 2), 9)
        return float(dice.randint(int(-2 / self.grain), int(2 / self.grain)) * self.grain)

    def _add(self, name: str, keys: str, rows: list[list[Any]], **values: Value) -> None:
        """The columns of `values` come after the keys. Until here, each has its type as its SQL."""
        definition = [keys] * bool(keys) + [f"{column} {it.sql}" for column, it in values.items()]
        texts = tuple(f"({', '.join(map(literal, row))})" for row in rows)
        self.tables[name] = Table(name, ", ".join(definition), texts, self._insert)
        self.columns[name] = {column: it.named(column) for column, it in values.items()}

    def _column(self, *shape: int, is_finite: bool = False) -> Value:
        bits, may_be_infinite = self.bits(self._dice), math.inf in self._specials and not is_finite
        width = shape[-1] if shape else 0
        return Value(type_of(shape, bits), width, bits, 2, self.grain, may_be_infinite)

    def _nullable(self, cell: Any) -> Any:
        return None if self._dice.chance(self._nulls) else cell

    def _scalar(self) -> Any:
        if self._specials and self._dice.chance(0.06):
            return self._dice.choice(self._specials)
        return self._nullable(self.numbers(self._dice, ()))

    def _vector(self, earlier: list[list[Any]]) -> list[Any]:
        dice = self._dice
        if dice.chance(0.06):
            return [0.0] * self.width
        vector: list[Any] = self.numbers(dice, (self.width,))
        if self._scales and dice.chance(0.2):
            scale = dice.choice(self._scales)
            vector = [it * scale for it in vector]
        if earlier and dice.chance(0.3):
            vector = list(dice.choice(earlier))
            if not self.grain and dice.chance(0.7):
                vector[0] *= 1 - 10.0 ** -dice.randint(3, 8)
        elif self._specials and dice.chance(0.1):
            vector[dice.randrange(self.width)] = dice.choice(self._specials)
        return vector

    def _add_items(self, name: str, count: int) -> None:
        dice = self._dice
        vectors: list[list[Any]] = []
        for _ in range(count):
            vectors.append(self._vector(vectors))
        # Only the distances accept a NULL element.
        if dice.chance(0.03):
            dice.choice(vectors)[-1] = None
        groups = dice.sample(range(GROUPS), dice.randint(1, GROUPS))
        rows = [
            [id, self._nullable(dice.choice(groups)), self._scalar(), self._nullable(vector)]
            for id, vector in zip(dice.sample(range(count + 2), count), vectors, strict=True)
        ]
        keys = f"id BIGINT NOT NULL, g {dice.choice(('INT', 'BIGINT'))}"
        x = replace(self._column(self.width), bound=2 * max(self._scales, default=1))
        self._add(name, keys, rows, w=self._column(), x=x)

    def _add_edges(self, docs: int, count: int) -> None:
        """n is 0 only where src leads nowhere, so dividing by it fails only on rows that a join
        drops."""
        dice, rows = self._dice, []
        ids = {int(row[1:].partition(",")[0]) for row in self.tables["docs"].rows}
        for id in range(count):
            src, dst = (dice.randrange(dice.choice((4, docs + 3, docs + 3))) for _ in range(2))
            n = dice.randint(1, 3) if src in ids else 0
            rows.append([id, self._nullable(src), self._nullable(dst), n, self._scalar()])
        self.id_limit = max(self.id_limit, count)
        keys = "id BIGINT NOT NULL, src BIGINT, dst BIGINT"
        self._add("edges", keys, rows, n=Value("BIGINT", 0, 0, 3, 1), w=self._column())

    def _add_model(self) -> None:
        sizes = (self.width, self.hidden)
        shapes: dict[str, tuple[int, ...]] = {f"m{a}_{b}": (a, b) for a in sizes for b in sizes}
        shapes |= {f"m{size}": (size,) for size in sizes}
        row = [self.numbers(self._dice, shape) for shape in shapes.values()]
        columns = {name: self._column(*shape, is_finite=True) for name, shape in shapes.items()}
        self._add("model", "", [row], **columns)

    def _add_cells(self, name: str, keys: str, size: int) -> None:
        dice, density = self._dice, self._dice.choice((0.3, 0.6, 1, 1))
        cells = [(i, j) for i in range(size) for j in range(size) if dice.chance(density)]
        cells += dice.choices(cells or [(0, 0)], k=dice.choice((0, 0, 2, 4)) or int(not cells))
        dice.shuffle(cells)
        column, large = self._column(), dice.choice((0, 0, 0, 0, 3, 3, 2**27 + 1))
        if large:
            # f32 holds none of the large integers, and f64 no product of two.
            column = Value(
                "BIGINT" if large > 3 else dice.choice(("INT", "BIGINT")), 0, 0, large, 1
            )
        key, integers = str if keys == "TEXT" else int, (-2, -1, 0, 1, 2, large)
        rows = [
            [self._nullable(key(it)) if dice.chance(0.3) else key(it) for it in cell]
            + [self._nullable(dice.choice(integers)) if large else self._scalar()]
            for cell in cells
        ]
        self.fan_out[name] = size + 4
        self._add(name, f"i {keys}, j {keys}", rows, v=column)
