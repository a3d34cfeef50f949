"""Scalar expressions."""

from collections.abc import Sequence

from ..tree import SLOT, Node, joined, optional, pinned, sql
from ..values import Type, random_literal
from . import aggregates, subqueries, windows
from .scope import Column, Scope

COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">=")

# A slot names its type. `same` is that of the result, and `any` one scalar type for all its slots.
_ANY_TYPE = (
    "CASE WHEN {boolean} THEN {same} ELSE {same} END",
    "CASE WHEN {boolean} THEN {same} WHEN {boolean} THEN {same} END",
    "CASE {any} WHEN {any} THEN {same} ELSE {same} END",
    "coalesce({same}, {same})",
)
_SCALAR = (
    *_ANY_TYPE,
    "nullif({same}, {same})",
    "greatest({same}, {same})",
    "least({same}, {same})",
)
_NUMERIC = (
    *_SCALAR,
    *("({same} + {same})", "({same} - {same})", "({same} * {same})") * 2,
    "(- {same})",
    "abs({same})",
)
_FORMS = {
    Type.INTEGER: (
        *_NUMERIC,
        "({integer} / nullif({integer}, 0))",
        "({integer} % nullif({integer}, 0))",
        "CASE WHEN {boolean} THEN {integer} / {integer} END",
        "({integer} % 2)",
        "({integer} & {integer})",
        "CAST({integer} AS INT)",
        "TRY_CAST({integer} AS SMALLINT)",
        "CAST({boolean} AS INT)",
        "CAST({decimal} AS BIGINT)",
        "TRY_CAST({double} AS INT)",
        "TRY_CAST({text} AS INT)",
        "length({text})",
        "strpos({text}, {text})",
        "extract(year FROM {date})",
        "extract(month FROM {date})",
        "({date} - {date})",
        "({list})[{position}]",
        "array_length({list})",
    ),
    # Nothing here tells -0 from 0, since either may stand for a group that has both.
    Type.DOUBLE: (
        *_NUMERIC,
        "({double} / nullif({double}, 0))",
        "({double} * {integer})",
        "({float} + {double})",
        "coalesce({integer}, {double})",
        "floor({double})",
        "ceil({double})",
        "round({double})",
        "sqrt(abs({double}))",
        "CAST({integer} AS DOUBLE)",
        "CAST({float} AS DOUBLE)",
        # Up to 15 digits, the conversion rounds only once.
        "CAST(CAST({decimal} AS DECIMAL(15, 4)) AS DOUBLE)",
    ),
    Type.FLOAT: (*_NUMERIC, "CAST({integer} AS FLOAT)", "CAST({double} AS FLOAT)"),
    Type.DECIMAL: (
        *_NUMERIC,
        "({decimal} + {integer})",
        "round({decimal}, 1)",
        "CAST({integer} AS DECIMAL(18, 4))",
        "CAST({decimal} AS DECIMAL(12, 1))",
    ),
    Type.TEXT: (
        *_SCALAR,
        "({text} || {text})",
        "concat({text}, {text})",
        "upper({text})",
        "lower({text})",
        "trim({text})",
        "reverse({text})",
        "left({text}, {position})",
        "substr({text}, {position}, {position})",
        "replace({text}, 'a', {text})",
        "CAST({integer} AS TEXT)",
        "CAST({date} AS TEXT)",
        "CAST({boolean} AS TEXT)",
    ),
    Type.BOOLEAN: (
        *_ANY_TYPE,
        *("({boolean} AND {boolean})", "({boolean} OR {boolean})") * 5,
        *("(NOT {boolean})", "({any} IS NULL)", "({any} IS NOT NULL)") * 2,
        "({boolean} IS TRUE)",
        "({boolean} IS NOT FALSE)",
        "({list} IS NULL)",
        "({any} IS DISTINCT FROM {any})",
        "({any} IS NOT DISTINCT FROM {any})",
        "({any} BETWEEN {any} AND {any})",
        "({any} NOT BETWEEN {any} AND {any})",
        "({integer} < {double})",
        "({integer} = {decimal})",
        "({float} >= {double})",
        "({text} LIKE {pattern})",
        "({text} NOT LIKE {pattern})",
        "({text} ILIKE {pattern})",
        "({text} LIKE {text})",
        "starts_with({text}, {text})",
        "isnan({double})",
    ),
    Type.DATE: (
        *_SCALAR,
        "({date} + {position})",
        "CAST({date} - INTERVAL '1 month' AS DATE)",
        "CAST(date_trunc('month', {date}) AS DATE)",
    ),
    Type.LIST: (*_ANY_TYPE, "[{integer}, {integer}]"),
}
_CONSTANTS = {
    "position": ("1", "2", "3"),
    "pattern": ("'a%'", "'%b'", "'%'", "'_'", "'%a%'", "'a_'", "''", "'a'", "'_%t%'"),
}


def expression(scope: Scope, type: Type, depth: int | None = None) -> Node:
    dice = scope.dice
    if depth is None:
        depth = dice.choice((0, 0, 0, 0, 0, 1, 1, 1, 2))
    if scope.has_windows and dice.chance(0.4):
        return windows.call(scope, type)
    if scope.ungrouped and dice.chance(0.6 if depth == 0 else 0.2):
        return aggregates.call(scope.ungrouped, type)
    if type is Type.BOOLEAN and dice.grows(0.3):
        return subqueries.predicate(scope)
    if dice.grows(0.04):
        return subqueries.scalar(scope, type)
    if depth <= 0:
        return _leaf(scope, type)
    if type is Type.BOOLEAN and dice.chance(0.45):
        return _in_list(scope, depth) if dice.chance(0.3) else _comparison(scope, depth)
    return _filled(scope, dice.choice(_FORMS[type]), type, depth)


def condition(scope: Scope) -> Node:
    return expression(scope, Type.BOOLEAN, scope.dice.choice((1, 1, 1, 1, 1, 2, 2, 3)))


def link(scope: Scope, left: Sequence[Column], right: Sequence[Column]) -> Node:
    """A condition that relates two sets of columns, as a join or a correlation does."""
    dice = scope.dice
    pairs = [(a, b) for a in left for b in right if a.type is b.type and a.type is not Type.LIST]
    if not pairs or dice.chance(0.1):
        return condition(scope)
    a, b = dice.choice(pairs)
    operator = "=" if dice.chance(0.55) else dice.choice((*COMPARISONS, "IS NOT DISTINCT FROM"))
    test = sql(f"({{}} {operator} {{}})", a.reference(), b.reference(), sort=Type.BOOLEAN)
    if dice.chance(0.65):
        return test
    other = link(scope, left, right) if dice.chance(0.4) else condition(scope)
    return sql(f"({{}} {dice.choice(('AND', 'AND', 'OR'))} {{}})", test, other, sort=Type.BOOLEAN)


def key(scope: Scope) -> Node:
    """Something to sort or partition by. It is never a literal, which would be a position."""
    dice = scope.dice
    if scope.scalars() and dice.chance(0.8):
        return pinned(dice.choice(scope.scalars()).reference())
    if dice.grows(0.3):
        return pinned(subqueries.scalar(scope, dice.scalar_type()))
    return pinned(compound(scope, dice.scalar_type()))


def compound(scope: Scope, type: Type) -> Node:
    return _filled(scope, scope.dice.choice(_FORMS[type]), type, depth=1)


def directed(scope: Scope, key: Node | str) -> Node:
    direction = scope.dice.choice(
        ("", "", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS FIRST")
    )
    return sql("{}{}", key, direction and optional(direction))


def _leaf(scope: Scope, type: Type) -> Node:
    dice = scope.dice
    visible = scope.outer if scope.outer and dice.chance(0.2) else scope.columns
    columns = [it for it in visible if it.type is type]
    if columns and dice.chance(0.8):
        return dice.choice(columns).reference()
    if type is Type.BOOLEAN and visible and dice.chance(0.7):
        return _comparison(scope, depth=1)
    return random_literal(dice, type)


def _filled(scope: Scope, form: str, type: Type, depth: int) -> Node:
    chosen = {"same": type, "any": _type_at_hand(scope)}

    def fill(slot: str) -> Node | str:
        if slot in _CONSTANTS:
            return scope.dice.choice(_CONSTANTS[slot])
        return expression(scope, chosen.get(slot) or Type[slot.upper()], depth - 1)

    return sql(form, *map(fill, SLOT.findall(form)), sort=type)


def _type_at_hand(scope: Scope) -> Type:
    columns = scope.scalars()
    return scope.dice.choice(columns).type if columns else scope.dice.scalar_type()


def _comparison(scope: Scope, depth: int) -> Node:
    dice, type = scope.dice, _type_at_hand(scope)
    left = expression(scope, type, depth - 1)
    right = random_literal(dice, type) if dice.chance(0.5) else expression(scope, type, depth - 1)
    return sql(f"({{}} {dice.choice(COMPARISONS)} {{}})", left, right, sort=Type.BOOLEAN)


def _in_list(scope: Scope, depth: int) -> Node:
    dice, type = scope.dice, _type_at_hand(scope)

    def item() -> Node:
        if dice.chance(0.1):
            return optional("NULL")
        return optional(
            "{}", _leaf(scope, type) if dice.chance(0.1) else random_literal(dice, type)
        )

    def test(operand: Node) -> Node:
        items = joined(item() for _ in range(dice.randint(1, 6)))
        return sql(
            dice.choice(("({} IN ({}))", "({} NOT IN ({}))")), operand, items, sort=Type.BOOLEAN
        )

    operand = expression(scope, type, depth - 1)
    if dice.chance(0.75):
        return test(operand)
    # Optimisers merge two lists on one operand.
    form = dice.choice(("({} AND {})", "({} OR {})"))
    return sql(form, test(operand), test(operand), sort=Type.BOOLEAN)
