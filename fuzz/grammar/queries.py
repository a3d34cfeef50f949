"""Queries. Every ORDER BY ends with all the outputs, so rows that tie on it are equal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..tree import Node, joined, optional, sql, tagged
from ..values import Type
from . import aggregates, expressions, relations, windows
from .scope import Column, Output, Scope

ORDER_BY = " ORDER BY {}{limit}"
_SET_OPERATIONS = ("UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL")


@dataclass(frozen=True)
class Query:
    """The sort of a query's node."""

    outputs: tuple[Output, ...]


def query(scope: Scope, outputs: Sequence[Output], ordered: float = 0.2) -> Node:
    """`ordered` is the chance of an ORDER BY."""
    dice = scope.dice
    if dice.grows(0.07):
        clause, scope = with_clause(scope)
        body = _body(scope, outputs, ordered)
        return replace(body, template="{}" + body.template, children=(clause, *body.children))
    return _body(scope, outputs, ordered)


def single_row(scope: Scope, output: Output) -> Node:
    """A query with at most one row."""
    dice, outputs = scope.dice, [output]
    if output.type is Type.LIST or dice.chance(0.55):
        source, rows = _from_where(scope)
        item = tagged(output.name, sql("{} AS {}", aggregates.call(rows, output.type), output.name))
        having = _having(aggregates.whole(rows)) if dice.chance(0.15) else ""
        return sql("SELECT {}{}{}", joined([item]), source, having, sort=Query((output,)))
    if dice.chance(0.25):
        table = relations.any_table(scope)
        wanted = expressions.expression(scope.over(scope.outer), Type.INTEGER)
        items = _items(scope.over(table.columns), outputs)
        return sql("SELECT {} FROM {} WHERE {} = {}", items, table.node, table.key[0], wanted)
    source, rows = _from_where(scope)
    limit = sql(" LIMIT 1{}", optional(" OFFSET 1") if dice.chance(0.2) else "")
    order = sql(ORDER_BY, _sort_keys(rows, outputs, _some_keys(rows)), limit)
    return sql("SELECT {}{}{}", _items(rows, outputs), source, order, sort=Query((output,)))


def with_clause(scope: Scope) -> tuple[Node, Scope]:
    dice = scope.dice
    name = dice.name("q")
    if dice.chance(0.3):
        outputs, body = _recursion(scope, name)
        clause = optional("WITH RECURSIVE {} AS ({}) ", name, body)
    else:
        outputs = [Output(dice.name("c"), Type.INTEGER), *dice.outputs(2)]
        hint = optional("MATERIALIZED ") if dice.chance(0.35) else ""
        clause = optional("WITH {} AS {}({}) ", name, hint, query(scope, outputs))
    return clause, replace(scope, ctes=(*scope.ctes, (name, outputs)))


def _body(scope: Scope, outputs: Sequence[Output], ordered: float) -> Node:
    dice = scope.dice
    is_sorted = all(it.type is not Type.LIST for it in outputs) and dice.chance(ordered)
    if not dice.grows(0.12):
        return _select(scope, outputs, is_sorted)
    form = f"({{}}) {dice.choice(_SET_OPERATIONS)} ({{}}){{}}"
    sides = query(scope, outputs), query(scope, outputs)
    order = _order_by(scope, outputs, ()) if is_sorted else ""
    return sql(form, *sides, order, sort=Query(tuple(outputs)))


def _select(scope: Scope, outputs: Sequence[Output], is_sorted: bool) -> Node:
    dice = scope.dice
    source, rows = _from_where(scope)
    clauses = [source]
    if dice.chance(0.3):
        if dice.chance(0.3):
            rows = aggregates.whole(rows)
        else:
            clause, rows = aggregates.group_by(rows)
            clauses.append(clause)
        if dice.chance(0.25):
            clauses.append(_having(rows))
    if dice.chance(0.17):
        rows = replace(rows, has_windows=True)
        if dice.chance(0.3):
            clauses.append(_qualify(rows))
    distinct: Node | str = ""
    if is_sorted and rows.scalars() and dice.chance(0.15):
        key = dice.choice(rows.scalars()).source
        # The ORDER BY chooses the row, so it may go only if this does.
        order = _order_by(rows, outputs, [expressions.directed(rows, key)])
        distinct = tagged(order.tag, sql("DISTINCT ON ({}) ", key))
        clauses.append(order)
    else:
        distinct = optional("DISTINCT ") if dice.chance(0.12) else ""
        if is_sorted:
            clauses.append(_order_by(rows, outputs, () if distinct else _some_keys(rows)))
    form = "SELECT {}{}" + "{}" * len(clauses)
    return sql(form, distinct, _items(rows, outputs), *clauses, sort=Query(tuple(outputs)))


def _from_where(scope: Scope) -> tuple[Node, Scope]:
    dice = scope.dice
    relation = relations.from_clause(scope)
    rows = scope.over(relation.visible(), relation.key)
    where: Node | str = ""
    if scope.outer and dice.chance(0.7):
        where = optional(" WHERE {}", expressions.link(rows, rows.columns, scope.outer))
    elif dice.chance(0.4):
        where = optional(" WHERE {}", expressions.condition(rows))
    return sql(" FROM {}{}", relation.node, where), rows


def _items(scope: Scope, outputs: Sequence[Output]) -> Node:
    return joined(
        tagged(it.name, sql("{} AS {}", expressions.expression(scope, it.type), it.name))
        for it in outputs
    )


def _having(scope: Scope) -> Node:
    return optional(" HAVING {}", expressions.condition(scope))


def _qualify(scope: Scope) -> Node:
    dice = scope.dice
    form = f" QUALIFY {{}} {dice.choice(expressions.COMPARISONS)} {{}}"
    return optional(form, windows.call(scope, Type.INTEGER), dice.choice("123"))


def _some_keys(scope: Scope) -> list[Node]:
    count = scope.dice.choice((0, 1, 1, 2))
    return [
        optional("{}", expressions.directed(scope, expressions.key(scope))) for _ in range(count)
    ]


def _sort_keys(scope: Scope, outputs: Sequence[Output], first: Sequence[Node]) -> Node:
    shuffled = scope.dice.sample(outputs, len(outputs))
    return joined(
        [*first, *(tagged(it.name, expressions.directed(scope, it.name)) for it in shuffled)]
    )


def _order_by(scope: Scope, outputs: Sequence[Output], first: Sequence[Node]) -> Node:
    dice = scope.dice
    count = optional(" LIMIT {}", dice.choice("011122233355")) if dice.chance(0.7) else ""
    offset = optional(" OFFSET {}", dice.choice("01112")) if dice.chance(0.25) else ""
    return optional(ORDER_BY, _sort_keys(scope, outputs, first), sql("{}{}", count, offset))


def _recursion(scope: Scope, name: str) -> tuple[list[Output], Node]:
    """The outputs and the body of a recursive CTE. Its first column counts the steps."""
    dice = scope.dice
    step, value = Output(dice.name("c"), Type.INTEGER), Output(dice.name("c"), dice.scalar_type())

    def cast(scope: Scope) -> Node:
        # DuckDB takes the types of the first part.
        return sql(f"CAST({{}} AS {value.type.value})", expressions.expression(scope, value.type))

    seed = relations.any_table(scope)
    first = sql(
        "SELECT CAST(0 AS BIGINT) AS {}, {} AS {} FROM {}",
        step.name, cast(scope.over(seed.columns)), value.name, seed.node,
    )  # fmt: skip
    previous = [Column(f"{name}.{it.name}", it.type) for it in (step, value)]
    rows = scope.over(previous)
    join: Node | str = ""
    if dice.chance(0.5):
        other = relations.any_table(scope)
        rows = scope.over([*previous, *other.columns])
        join = optional(
            " JOIN {} ON {}", other.node, expressions.link(rows, previous, other.columns)
        )
    counter = previous[0].source
    rest = sql("SELECT {} + 1, {} FROM {}{} WHERE {} < 2", counter, cast(rows), name, join, counter)
    return [step, value], sql(dice.choice(("{} UNION {}", "{} UNION ALL {}")), first, rest)
