"""ON CONFLICT and MERGE. Their sources have each key once, so the order of rows decides nothing."""

from collections.abc import Sequence

from ..dataset import Field, Table
from ..tree import Node, joined, optional, pinned, sql
from . import expressions, relations
from .scope import Scope


def assignments(rows: Scope, fields: Sequence[Field]) -> Node:
    chosen = rows.dice.sample(fields, rows.dice.randint(1, min(2, len(fields))))
    return joined(
        optional("{} = {}", it.name, expressions.expression(rows, it.type)) for it in chosen
    )


def _new_row(source: Scope, table: Table, key: Node) -> tuple[str, Node]:
    """A list of columns, and their values."""
    fields = [it for it in table.fields[1:] if not it.is_nullable or source.dice.chance(0.3)]
    values = (expressions.expression(source, it.type) for it in fields)
    return ", ".join(it.name for it in (table.fields[0], *fields)), joined([key, *values])


def upsert(scope: Scope, table: Table) -> Node:
    dice, other = scope.dice, relations.any_table(scope)
    source = scope.over(other.columns)
    key = sql("{} + {}", pinned(other.key[0]), str(dice.randint(0, 5)))
    names, values = _new_row(source, table, key)
    rows = sql("({}) SELECT {} FROM {} WHERE true", names, values, pinned(other.node))
    if dice.chance(0.2):
        return sql("INSERT OR {} INTO {} {}", dice.choice(("REPLACE", "IGNORE")), table.name, rows)
    target, action = relations.table(table, dice.name("t")), sql("NOTHING")
    if dice.chance(0.75):
        both = scope.over([*target.columns, *relations.table(table, "excluded").columns])
        where = optional(" WHERE {}", expressions.condition(both)) if dice.chance(0.4) else ""
        action = sql("UPDATE SET {}{}", assignments(both, table.fields[1:]), where)
    template = "INSERT INTO {} {} ON CONFLICT ({}) DO {}"
    return sql(template, pinned(target.node), rows, table.fields[0].name, action)


def merge(scope: Scope, table: Table) -> Node:
    dice, other = scope.dice, relations.any_table(scope)
    target = relations.table(table, dice.name("t"))
    key = sql("{} + {}", pinned(other.key[0]), str(dice.randint(0, 5)))
    seen = {
        "MATCHED": scope.over([*target.columns, *other.columns]),
        "NOT MATCHED": scope.over(other.columns),
        "NOT MATCHED BY SOURCE": scope.over(target.columns),
    }
    clauses = []
    for kind in dice.sample(list(seen), dice.randint(1, 3)):
        for has_condition in dice.choice(([False], [True], [True, False])):
            rows = seen[kind]
            if dice.chance(0.1):
                action = sql("DO NOTHING")
            elif kind == "NOT MATCHED":
                action = sql("INSERT ({}) VALUES ({})", *_new_row(rows, table, key))
            elif dice.chance(0.3):
                action = sql("DELETE")
            else:
                action = sql("UPDATE SET {}", assignments(rows, table.fields[1:]))
            condition = sql(" AND {}", expressions.condition(rows)) if has_condition else ""
            clauses.append(optional("WHEN {}{} THEN {}", kind, condition, action))
    on = sql("{} = {}", pinned(target.key[0]), key)
    template = "MERGE INTO {} USING {} ON {} {}"
    return sql(template, pinned(target.node), pinned(other.node), on, joined(clauses, " "))
