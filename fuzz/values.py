"""The types of expressions, their values and their literals."""

from enum import Enum
from random import Random

from .tree import Node, sql

Value = str | None
"""A value as a CAST from text would read it."""


class Type(Enum):
    """Integers of all widths are one type here, and so are all decimals."""

    INTEGER = "BIGINT"
    DOUBLE = "DOUBLE"
    FLOAT = "FLOAT"
    DECIMAL = "DECIMAL(9, 2)"
    TEXT = "TEXT"
    BOOLEAN = "BOOLEAN"
    DATE = "DATE"
    LIST = "BIGINT[]"


# There are few values, so that keys meet and groups form. The floats are multiples of 1/4 or not
# finite, so that their sums are the same in any order.
_FLOATS = ("1.0", "0.0", "-0.0", "2.0", "-1.0", "0.5", "2.5", "-1.75", "3.0", "NaN", "inf", "-inf")
COMMON = {
    Type.INTEGER: ("1", "0", "2", "3", "1", "2", "4", "-1", "-3", "7"),
    Type.DOUBLE: _FLOATS,
    Type.FLOAT: _FLOATS,
    Type.DECIMAL: ("1.00", "0.00", "2.00", "0.10", "-1.50", "2.55", "3.00"),
    Type.TEXT: ("a", "", "b", "ab", "A", "é", "a%", "it's", "5", "40", "a rather long text"),
    Type.BOOLEAN: ("true", "false"),
    Type.DATE: ("2024-01-31", "2024-02-29", "2024-03-01", "2023-12-31", "1970-01-01", "1969-12-31"),
    Type.LIST: ("[1]", "[]", "[1, 2]", "[2, 2, 3]", "[NULL]", "[3, NULL, 0]"),
}

EXTREME = {
    "SMALLINT": ("32767", "-32768", "200"),
    "INT": ("2147483647", "-2147483648", "100000"),
    "BIGINT": ("9223372036854775807", "-9223372036854775808", "9007199254740993", "2147483648"),
    "DOUBLE": ("0.1", "1e20", "16777217.0", "1.7976931348623157e308", "-1e308", "5e-324"),
    "FLOAT": ("0.1", "16777216.0", "3e38", "-3e38"),
    "DECIMAL(9, 2)": ("9999999.99", "-9999999.99", "0.01"),
    "DECIMAL(18, 4)": ("99999999999999.9999", "-0.0001", "2.5549"),
    "DATE": ("1000-01-01", "9000-12-31"),
}


def literal(type: Type, value: Value) -> Node:
    if value is None:
        return sql(f"CAST(NULL AS {type.value})", sort=type)
    match type:
        case Type.INTEGER:
            return sql("{integer_literal}", value, sort=type)
        case Type.DOUBLE if value[-1].isdigit():
            return sql("{double_literal}", value, sort=type)
        case Type.BOOLEAN:
            return sql("{}", value, sort=type)
        case Type.TEXT:
            return sql("{}", quoted(value), sort=type)
        case Type.DATE:
            return sql("DATE {}", quoted(value), sort=type)
        case Type.LIST:
            return sql("CAST({} AS BIGINT[])", value, sort=type)
        case _:
            return sql(f"CAST({{}} AS {type.value})", quoted(value), sort=type)


def random_literal(random: Random, type: Type) -> Node:
    luck = random.random()
    if luck < 0.06:
        return literal(type, None)
    values = EXTREME.get(type.value, COMMON[type]) if luck < 0.1 else COMMON[type]
    return literal(type, random.choice(values))


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
