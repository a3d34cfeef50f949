"""FROM clauses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..dataset import Table
from ..tree import Node, joined, optional, sql, tagged
from ..values import Type, random_literal
from . import expressions, queries
from .scope import Column, Output, Scope

_SORT = "relation"
_JOINS = ("JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")


@dataclass(frozen=True)
class Relation:
    node: Node
    columns: Sequence[Column]
    """By their qualified names."""
    star: Sequence[Output]
    """What `*` would give, in any order."""
    key: Sequence[Node] = ()
    merged: frozenset[str] = frozenset()
    """The names that USING or NATURAL has joined on."""

    def unambiguous(self) -> dict[str, Type]:
        names = [it.name for it in self.star]
        return {it.name: it.type for it in self.star if names.count(it.name) == 1}

    def visible(self) -> list[Column]:
        bare = [
            Column(name, type) for name, type in self.unambiguous().items() if name in self.merged
        ]
        return [*self.columns, *bare]


def from_clause(scope: Scope) -> Relation:
    relation = _primary(scope)
    while scope.dice.grows(0.3):
        relation = _lateral(scope, relation) if scope.dice.chance(0.22) else _join(scope, relation)
    return relation


def table(source: Table, alias: str) -> Relation:
    return Relation(
        sql("{} AS {}", source.name, alias, sort=_SORT),
        [Column(f"{alias}.{it.name}", it.type, it.is_summable) for it in source.fields],
        [Output(it.name, it.type) for it in source.fields],
        key=[sql("{}.{}", alias, source.fields[0].name)],
    )


def any_table(scope: Scope) -> Relation:
    # An empty table makes the rest of a statement moot, so it comes less often.
    weights = [min(len(it.rows), 4) + 1 for it in scope.tables]
    return table(scope.dice.choices(scope.tables, weights)[0], scope.dice.name("t"))


def named(
    scope: Scope, source: Node | str, outputs: Sequence[Output], suffix: Node | str = ""
) -> Relation:
    alias = scope.dice.name("t")
    columns = [Column(f"{alias}.{it.name}", it.type) for it in outputs]
    return Relation(sql("{} AS {}{}", source, alias, suffix, sort=_SORT), columns, outputs)


def _primary(scope: Scope) -> Relation:
    dice = scope.dice
    if scope.ctes and dice.chance(0.8):
        return named(scope, *dice.choice(scope.ctes))
    if dice.grows(0.15):
        return _derived(scope, "({})")
    if dice.chance(0.03):
        outputs = dice.outputs(2)
        rows = (
            optional(
                "({})", joined(tagged(it.name, random_literal(dice, it.type)) for it in outputs)
            )
            for _ in range(dice.randint(1, 4))
        )
        names = sql("({})", joined(tagged(it.name, it.name) for it in outputs))
        return named(scope, sql("(VALUES {})", joined(rows)), outputs, names)
    return any_table(scope)


def _derived(scope: Scope, form: str) -> Relation:
    outputs = [Output(scope.dice.name("c"), Type.INTEGER), *scope.dice.outputs(2)]
    return named(scope, sql(form, queries.query(scope.nested(), outputs)), outputs)


def _join(scope: Scope, left: Relation) -> Relation:
    dice = scope.dice
    right = _primary(scope)
    if dice.grows(0.1):
        right = _join(scope, right)
        right = replace(right, node=sql("({})", right.node, sort=_SORT))
    kind = dice.choice(_JOINS)
    shared = sorted({it.name for it in left.star} & {it.name for it in right.star})
    ours, theirs = left.unambiguous(), right.unambiguous()
    usable = [it for it in shared if it in ours and it in theirs and ours[it] is not Type.LIST]
    if usable and usable == shared and dice.chance(0.15):
        return _combined(left, right, sql(f" NATURAL {kind} {{}}", right.node), shared)
    if usable and dice.chance(0.22):
        names = dice.sample(usable, min(len(usable), dice.choice((1, 1, 2))))
        using = joined(optional("{}", it) for it in names)
        return _combined(left, right, sql(f" {kind} {{}} USING ({{}})", right.node, using), names)
    if dice.chance(0.08):
        return _combined(left, right, sql(" CROSS JOIN {}", right.node))
    return _combined(left, right, sql(f" {kind} {{}} ON {{}}", right.node, _on(scope, left, right)))


def _lateral(scope: Scope, left: Relation) -> Relation:
    dice = scope.dice
    lists = [it for it in left.columns if it.type is Type.LIST]
    if lists and dice.chance(0.35):
        item = Output(dice.name("c"), Type.INTEGER)
        source = sql("unnest({})", dice.choice(lists).source)
        right = named(scope, source, [item], f"({item.name})")
    else:
        right = _derived(scope.over(left.visible()), "LATERAL ({})")
    if dice.chance(0.5):
        return _combined(left, right, sql(" CROSS JOIN {}", right.node))
    on = "true" if dice.chance(0.6) else _on(scope, left, right)
    form = dice.choice((" JOIN {} ON {}", " LEFT JOIN {} ON {}", " LEFT JOIN {} ON {}"))
    return _combined(left, right, sql(form, right.node, on))


def _on(scope: Scope, left: Relation, right: Relation) -> Node:
    return expressions.link(
        scope.over([*left.columns, *right.columns]), left.columns, right.columns
    )


def _combined(left: Relation, right: Relation, step: Node, merged: Sequence[str] = ()) -> Relation:
    # The right side's part of the key goes if the join does.
    tag = object()
    right_key = [it if it.tag else tagged(tag, it) for it in right.key]
    return Relation(
        sql("{}{}", left.node, tagged(tag, step), sort=_SORT),
        [*left.columns, *right.columns],
        [*left.star, *(it for it in right.star if it.name not in merged)],
        [*left.key, *right_key] if left.key and right.key else (),
        left.merged | right.merged | frozenset(merged),
    )
