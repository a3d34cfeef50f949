"""Small random tables, and the statements that load them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random

from .values import COMMON, EXTREME, Type, Value, literal, quoted

Row = tuple[Value, ...]

_INTEGERS = ("SMALLINT", "INT", "BIGINT")
# A name has the same type in every table, so that USING and NATURAL can join on it.
_FIELDS = {
    "k": (Type.INTEGER, _INTEGERS),
    "n": (Type.INTEGER, _INTEGERS),
    "d": (Type.DOUBLE, ("DOUBLE",)),
    "w": (Type.DOUBLE, ("DOUBLE",)),
    "f": (Type.FLOAT, ("FLOAT",)),
    "m": (Type.DECIMAL, ("DECIMAL(9, 2)", "DECIMAL(18, 4)")),
    "s": (Type.TEXT, ("TEXT",)),
    "p": (Type.BOOLEAN, ("BOOLEAN",)),
    "dt": (Type.DATE, ("DATE",)),
    "l": (Type.LIST, ("BIGINT[]",)),
}


@dataclass(frozen=True)
class Field:
    name: str
    type: Type
    declared: str
    is_nullable: bool

    @property
    def is_summable(self) -> bool:
        """Whether it holds floats whose sum is the same in any order."""
        return self.name in ("d", "f")


@dataclass(frozen=True)
class Table:
    name: str
    fields: tuple[Field, ...]
    """The first is unique."""
    rows: tuple[Row, ...]
    chunk: int
    """The rows in each INSERT, and in each row group."""
    is_parquet: bool
    has_key: bool = False
    """Whether the first field is declared its PRIMARY KEY."""

    def create(self, name: str) -> Iterator[str]:
        fields = (
            f"{it.name} {it.declared}{' NOT NULL' * (not it.is_nullable)}" for it in self.fields
        )
        key = f", PRIMARY KEY ({self.fields[0].name})" * self.has_key
        yield f"CREATE TABLE {name} ({', '.join(fields)}{key})"
        for start in range(0, len(self.rows), self.chunk):
            rows = (
                ", ".join(map(_cell, self.fields, row)) for row in self.rows[start:][: self.chunk]
            )
            yield f"INSERT INTO {name} VALUES ({'), ('.join(rows)})"


@dataclass(frozen=True)
class Dataset:
    tables: tuple[Table, ...]
    settings: tuple[str, ...] = ()
    has_parameters: bool = False
    """Whether gemmdb is given the numbers of its statements as parameters."""

    def for_duckdb(self) -> Iterator[str]:
        for table in self.tables:
            yield from table.create(table.name)

    def for_gemmdb(self) -> Iterator[str]:
        for table in self.tables:
            name = table.name
            if table.is_parquet:
                yield from table.create(f"{name}_rows")
                yield (
                    f"COPY {name}_rows TO '{name}.parquet'"
                    f" OPTIONS ('format.max_row_group_size' '{table.chunk}')"
                )
                yield f"CREATE VIEW {name} AS SELECT * FROM '{name}.parquet'"
            else:
                yield from table.create(name)
        yield from self.settings


def random_dataset(random: Random) -> Dataset:
    extremes = random.choice((0, 0, 0.15))
    tables = (
        _table(random, "a", random.randint(5, 12), extremes, is_parquet=False),
        _table(random, "b", random.randint(3, 10), extremes, is_parquet=random.random() < 0.7),
        _table(random, "c", random.choice((0, 1, 2, 4, 8, 20)), extremes, random.random() < 0.3),
        replace(_table(random, "e", random.randint(2, 12), extremes, False), has_key=True),
    )
    settings = (
        f"SET datafusion.execution.target_partitions = {random.choice((1, 1, 2, 3, 4))}",
        f"SET datafusion.execution.batch_size = {random.choice((2, 3, 7, 8192, 8192))}",
    )
    return Dataset(tables, settings, has_parameters=random.random() < 0.3)


def _table(random: Random, name: str, length: int, extremes: float, is_parquet: bool) -> Table:
    share = random.choice((0.3, 0.8, 0.8, 1))
    fields = [Field(f"{name}_id", Type.INTEGER, "INT", is_nullable=False)]
    fields += (
        Field(field, type, random.choice(declared), is_nullable=random.random() < 0.8)
        for field, (type, declared) in _FIELDS.items()
        if field == "k" or random.random() < share
    )
    ids = [str(it) for it in random.sample(range(length), length)]
    columns = [_column(random, field, length, extremes) for field in fields[1:]]
    rows = tuple(zip(ids, *columns, strict=True))
    return Table(name, tuple(fields), rows, random.choice((2, 3, 5, 100)), is_parquet)


def _column(random: Random, field: Field, length: int, extremes: float) -> list[Value]:
    common = COMMON[field.type]
    rare = common if field.is_summable else EXTREME.get(field.declared, common)
    # A column of one or two values has statistics that tempt the optimiser.
    if random.random() < 0.15:
        common = tuple(random.choices(common, k=2))
    nulls = random.choice((0, 0.2, 0.2, 0.5)) if field.is_nullable else 0
    return [
        None
        if random.random() < nulls
        else random.choice(rare if random.random() < extremes else common)
        for _ in range(length)
    ]


def _cell(field: Field, value: Value) -> str:
    if value is None:
        return "NULL"
    if field.type in (Type.DOUBLE, Type.DECIMAL):
        # Of a bare number, DuckDB would lose the sign of -0.0, and gemmdb a decimal's last digits.
        return f"CAST({quoted(value)} AS {field.declared})"
    return literal(field.type, value).render({})
