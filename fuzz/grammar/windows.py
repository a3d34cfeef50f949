"""Window functions. Those that see the order of peers come only where a key can break the ties."""

from dataclasses import replace

from ..tree import Node, joined, optional, pinned, sql, tagged
from ..values import Type, random_literal
from . import aggregates, expressions
from .scope import Scope

_BOUNDS = (
    "UNBOUNDED PRECEDING",
    "3 PRECEDING",
    "1 PRECEDING",
    "CURRENT ROW",
    "1 FOLLOWING",
    "2 FOLLOWING",
    "UNBOUNDED FOLLOWING",
)


def call(scope: Scope, type: Type) -> Node:
    scope = replace(scope, has_windows=False)
    dice = scope.dice
    is_total = bool(scope.key) and dice.chance(0.6)
    if type is Type.LIST:
        # array_agg would show the order of the rows.
        return _positional(scope, type) if scope.key else expressions.expression(scope, type)
    if type is Type.INTEGER and dice.chance(0.35):
        name = dice.choice(("row_number()", "ntile(3)") if is_total else ("rank()", "dense_rank()"))
        return sql(name + "{}", _over(scope, _order(scope, is_total)), sort=type)
    if type is Type.DOUBLE and dice.chance(0.2):
        name = dice.choice(("percent_rank()", "cume_dist()"))
        return sql(name + "{}", _over(scope, _order(scope, is_total)), sort=type)
    if is_total and dice.chance(0.5):
        return _positional(scope, type)
    return aggregates.call(scope, type, _framed(scope, is_total))


def _positional(scope: Scope, type: Type) -> Node:
    dice = scope.dice
    # Without parentheses, IGNORE NULLS could belong to an aggregate in the value.
    value = sql("({})", expressions.expression(scope, type))
    nulls = optional(" IGNORE NULLS") if dice.chance(0.15) else ""
    if dice.chance(0.5):
        form = dice.choice(("first_value({}{}){}", "last_value({}{}){}", "nth_value({}, 2{}){}"))
        return sql(form, value, nulls, _framed(scope, is_total=True), sort=type)
    # DuckDB would round a decimal default to the scale of the value.
    has_default = type is not Type.DECIMAL and dice.chance(0.4)
    default = optional(", {}", pinned(random_literal(dice, type))) if has_default else ""
    form = dice.choice(("lag", "lead")) + "({}, {}{}{}){}"
    over = _over(scope, _order(scope, is_total=True))
    return sql(form, value, dice.choice("0112"), default, nulls, over, sort=type)


def _framed(scope: Scope, is_total: bool) -> Node:
    dice = scope.dice
    if is_total:
        return _over(scope, _order(scope, is_total), _frame(scope, "ROWS"))
    numbers = [it for it in scope.columns if it.type in (Type.INTEGER, Type.DOUBLE)]
    match dice.randrange(4):
        case 0:
            return _over(scope)
        case 1 if numbers:
            key = expressions.directed(scope, dice.choice(numbers).source)
            return _over(scope, sql("ORDER BY {}", key), _frame(scope, "RANGE"))
        case 2:
            return _over(scope, _order(scope, is_total), _frame(scope, "GROUPS"))
        case _:
            return _over(scope, _order(scope, is_total))


def _over(scope: Scope, order: Node | str = "", frame: Node | str = "") -> Node:
    partition = (
        optional("PARTITION BY {} ", expressions.key(scope)) if scope.dice.chance(0.5) else ""
    )
    return sql(" OVER ({}{}{})", partition, order, frame)


def _order(scope: Scope, is_total: bool) -> Node:
    count = scope.dice.randint(0, 1) if is_total else scope.dice.choice((1, 1, 2))
    keys = [
        optional("{}", expressions.directed(scope, expressions.key(scope))) for _ in range(count)
    ]
    if is_total:
        keys += (tagged(it.tag, expressions.directed(scope, it)) for it in scope.key)
    return sql("ORDER BY {}", joined(keys))


def _frame(scope: Scope, unit: str) -> Node:
    start = scope.dice.randrange(len(_BOUNDS) - 1)
    end = scope.dice.randrange(max(start, 1), len(_BOUNDS))
    return optional(f" {unit} BETWEEN {{}} AND {{}}", _BOUNDS[start], _BOUNDS[end])
