"""Subqueries that stand in expressions."""

from ..tree import Node, sql
from ..values import Type
from . import expressions, queries
from .scope import Output, Scope


def scalar(scope: Scope, type: Type) -> Node:
    output = Output(scope.dice.name("c"), type)
    return sql("({})", queries.single_row(scope.nested(), output), sort=type)


def predicate(scope: Scope) -> Node:
    return scope.dice.choice((_exists, _exists, _in, _in, _quantified, _row_in, _compared))(scope)


def _exists(scope: Scope) -> Node:
    form = scope.dice.choice(("(EXISTS ({}))", "(NOT EXISTS ({}))"))
    return sql(form, queries.query(scope.nested(), scope.dice.outputs(1)), sort=Type.BOOLEAN)


def _in(scope: Scope) -> Node:
    return _against_rows(scope, scope.dice.choice(("IN", "NOT IN")))


def _quantified(scope: Scope) -> Node:
    comparison = scope.dice.choice(expressions.COMPARISONS)
    return _against_rows(scope, f"{comparison} {scope.dice.choice(('ANY', 'ALL'))}")


def _against_rows(scope: Scope, operator: str) -> Node:
    output = Output(scope.dice.name("c"), scope.dice.scalar_type())
    query = queries.query(scope.nested(), [output])
    operand = expressions.expression(scope, output.type)
    return sql(f"({{}} {operator} ({{}}))", operand, query, sort=Type.BOOLEAN)


def _row_in(scope: Scope) -> Node:
    dice, inner = scope.dice, scope.nested()
    outputs = [Output(dice.name("c"), dice.scalar_type()) for _ in range(2)]
    query = queries.query(inner, outputs)
    # DuckDB's spelling moves these into a subquery, so they may hold no aggregate or window.
    row = (expressions.expression(inner.over(inner.outer), it.type) for it in outputs)
    form = dice.choice(("(({}, {}) IN ({}))", "(({}, {}) NOT IN ({}))"))
    return sql(form, *row, query, sort=Type.BOOLEAN)


def _compared(scope: Scope) -> Node:
    type = scope.dice.scalar_type()
    form = f"({{}} {scope.dice.choice(expressions.COMPARISONS)} {{}})"
    return sql(form, expressions.expression(scope, type), scalar(scope, type), sort=Type.BOOLEAN)
