"""Aggregate calls and GROUP BY."""

from dataclasses import replace

from ..tree import Node, joined, optional, pinned, sql, tagged
from ..values import Type
from . import expressions
from .scope import Column, Scope


def call(scope: Scope, type: Type, over: Node | None = None) -> Node:
    """An aggregate of the rows of `scope`, or with `over` a window aggregate."""
    dice = scope.dice
    # An aggregate of nothing but outer columns would belong to the outer query.
    local = replace(scope, outer=())
    name, argument = _function(scope, local, type, may_sort=over is None)
    may_be_distinct = argument != "*" and (over is None or name == "count")
    distinct = optional("DISTINCT ") if may_be_distinct and dice.chance(0.2) else ""
    where = (
        optional(" FILTER (WHERE {})", expressions.condition(local)) if dice.chance(0.15) else ""
    )
    node = sql(name + "({}{}){}{}", distinct, argument, where, over or "")
    sums = {Type.INTEGER: "{integer_sum}", Type.DECIMAL: "{decimal_sum}"}
    return sql(sums.get(type, "{}") if name == "sum" else "{}", node, sort=type)


def _function(scope: Scope, local: Scope, type: Type, may_sort: bool) -> tuple[str, Node | str]:
    dice = scope.dice

    def any_of(type: Type) -> Node:
        return expressions.expression(local, type)

    def sorted_by_itself(form: str, type: Type) -> Node:
        columns = [it for it in scope.columns if it.type is type]
        value = pinned(
            dice.choice(columns).reference() if columns else expressions.compound(local, type)
        )
        return sql(form, value, expressions.directed(scope, value))

    summable = [it.reference() for it in scope.columns if it.is_summable]
    integers = [it.reference() for it in scope.columns if it.type is Type.INTEGER]
    match type, dice.randrange(6):
        case Type.INTEGER, 0:
            return "count", "*"
        case Type.INTEGER, 1:
            return "count", any_of(dice.scalar_type())
        case Type.INTEGER, 2 if scope.outer and integers:
            shift = expressions.expression(scope.over(scope.outer), type, depth=0)
            return dice.choice(("sum", "max")), sql("{} + {}", pinned(dice.choice(integers)), shift)
        case Type.INTEGER, 3 if dice.chance(0.3):
            return dice.choice(("bit_and", "bit_or", "bit_xor")), any_of(type)
        case Type.INTEGER | Type.DECIMAL, 2 | 3:
            return "sum", any_of(type)
        case Type.DOUBLE, 0:
            # A sum of so few digits is exact as a DOUBLE.
            return "avg", sql("{} % 1000", any_of(Type.INTEGER))
        case Type.DOUBLE, 1 | 2 | 3 if summable:
            factors = joined(
                (optional("{}", it) for it in dice.choices(summable, k=dice.randint(1, 2))), " * "
            )
            return dice.choice(("sum", "sum", "avg")), factors
        case Type.BOOLEAN, 0 | 1 | 2 | 3:
            return dice.choice(("bool_and", "bool_or")), any_of(type)
        case Type.TEXT, 0 | 1 if may_sort:
            return "string_agg", sorted_by_itself("{}, ',' ORDER BY {}", type)
        case Type.LIST, _:
            return "array_agg", sorted_by_itself("{} ORDER BY {}", Type.INTEGER)
        case _:
            return dice.choice(("min", "max")), any_of(type)


def whole(scope: Scope) -> Scope:
    """The scope after aggregating all the rows into one."""
    return replace(scope.over(()), ungrouped=scope)


def group_by(scope: Scope) -> tuple[Node, Scope]:
    """A GROUP BY clause, and the scope after it. There must be a column to group by."""
    dice = scope.dice
    keys = dice.sample(scope.columns, min(len(scope.columns), dice.choice((1, 1, 2, 2, 3))))
    if dice.chance(0.3):
        return _grouping_sets(scope, keys)
    if dice.chance(0.25):
        type = dice.scalar_type()
        keys[0] = Column(pinned(expressions.compound(replace(scope, outer=()), type)), type)
    items = [optional("{}", it.source) for it in keys]
    is_sortable = all(it.type is not Type.LIST for it in keys)
    grouped = replace(scope.over(keys, items if is_sortable else ()), ungrouped=scope)
    return sql(" GROUP BY {}", joined(items)), grouped


def _grouping_sets(scope: Scope, keys: list[Column]) -> tuple[Node, Scope]:
    dice = scope.dice
    items = [tagged(object(), it.source) for it in keys]
    form = dice.choice(("ROLLUP", "CUBE", "GROUPING SETS"))
    if form == "GROUPING SETS":
        subsets = (
            dice.sample(items, dice.randint(0, len(items))) for _ in range(dice.randint(1, 2))
        )
        items = [optional("({})", joined(it) if it else "") for it in (items, *subsets)]
    flag = Column(sql("grouping({})", dice.choice(keys).source), Type.INTEGER)
    grouped = replace(scope.over([*keys, flag]), ungrouped=scope)
    return sql(f" GROUP BY {form} ({{}})", joined(items)), grouped
