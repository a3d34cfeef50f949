"""Whole statements."""

from dataclasses import dataclass

from ..dataset import Dataset, Table
from ..tree import Node, joined, optional, pinned, sql, tagged
from ..values import Type
from . import expressions, queries, relations, upserts
from .scope import Dice, Output, Scope


@dataclass(frozen=True)
class Statement:
    node: Node
    target: str | None = None
    """The table that it changes."""

    @property
    def is_ordered(self) -> bool:
        """Whether the order of its rows is part of the answer."""
        return any(
            isinstance(it, Node) and it.template == queries.ORDER_BY for it in self.node.children
        )


def random_statement(dice: Dice, dataset: Dataset) -> Statement:
    scope = Scope(dice, dataset.tables)
    if dice.chance(0.88):
        return Statement(queries.query(scope, dice.outputs(3), ordered=0.3))
    table = dice.choice([it for it in dataset.tables if not it.is_parquet])
    keyed = (upserts.upsert, upserts.merge, _update, _delete)
    node = dice.choice(keyed if table.has_key else (_insert, _update, _delete, upserts.merge))(
        scope, table
    )
    if dice.chance(0.4):
        names = ", ".join(it.name for it in dice.sample(table.fields, 2))
        node = sql("{}{}", node, optional(" RETURNING {}", dice.choice(("*", names))))
    return Statement(node, table.name)


def _insert(scope: Scope, table: Table) -> Node:
    dice = scope.dice
    fields = [it for it in table.fields if not it.is_nullable or dice.chance(0.25)]
    dice.shuffle(fields)
    outputs = [Output(dice.name("c"), it.type) for it in fields]
    names = joined(tagged(output.name, it.name) for output, it in zip(outputs, fields, strict=True))
    if dice.chance(0.7):
        return sql("INSERT INTO {} ({}) {}", table.name, names, queries.query(scope, outputs))
    rows = (
        optional(
            "({})",
            joined(tagged(it.name, expressions.expression(scope, it.type)) for it in outputs),
        )
        for _ in range(dice.randint(1, 2))
    )
    return sql("INSERT INTO {} ({}) VALUES {}", table.name, names, joined(rows))


def _update(scope: Scope, table: Table) -> Node:
    dice = scope.dice
    target = relations.table(table, dice.name("t"))
    rows = scope.over(target.columns)
    if dice.grows(0.25):
        # Joining on the other table's key gives each row at most one match.
        other = relations.any_table(scope)
        wanted = expressions.expression(rows, Type.INTEGER)
        rows = scope.over([*target.columns, *other.columns])
        more = optional(" AND {}", expressions.condition(rows)) if dice.chance(0.5) else ""
        rest = optional(" FROM {} WHERE {} = {}{}", other.node, other.key[0], wanted, more)
    else:
        rest = optional(" WHERE {}", expressions.condition(rows))
    assignments = upserts.assignments(rows, table.fields[table.has_key :])
    return sql("UPDATE {} SET {}{}", pinned(target.node), assignments, rest)


def _delete(scope: Scope, table: Table) -> Node:
    target = relations.table(table, scope.dice.name("t"))
    if not scope.dice.grows(0.25):
        where = expressions.condition(scope.over(target.columns))
        return sql("DELETE FROM {} WHERE {}", pinned(target.node), where)
    other = relations.any_table(scope)
    rows = scope.over([*target.columns, *other.columns])
    where = expressions.link(rows, target.columns, other.columns)
    return sql(
        "DELETE FROM {}{} WHERE {}", pinned(target.node), optional(" USING {}", other.node), where
    )
