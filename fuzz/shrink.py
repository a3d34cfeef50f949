"""Makes a case smaller for as long as it still shows its fault."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from .cases import Case
from .dataset import Table
from .grammar.queries import Query
from .grammar.statements import Statement
from .tree import Node
from .values import COMMON, Type, literal

MOST_ATTEMPTS = 600


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    attempts = 0
    while True:
        before = case
        for candidates in (_smaller_statements, _smaller_datasets):
            # After a success, go on from there: the candidates before it would mostly fail again.
            tried = 0
            while attempts < MOST_ATTEMPTS:
                for candidate in islice(candidates(case), tried, tried + MOST_ATTEMPTS - attempts):
                    attempts += 1
                    if still_fails(candidate):
                        case = candidate
                        break
                    tried += 1
                else:
                    break
        if case is before:
            return case


def _smaller_statements(case: Case) -> Iterator[Case]:
    root = case.statement.node
    for node in islice(root.walk(), 1, None):
        if isinstance(node.sort, Query):
            yield replace(case, statement=Statement(node))
    for tree in _smaller_trees(root):
        if all(it.children for it in tree.walk() if it.separator):
            yield replace(case, statement=replace(case.statement, node=tree))


def _smaller_trees(root: Node) -> Iterator[Node]:
    nodes = list(dict.fromkeys(root.walk()))
    for tag in dict.fromkeys(it.tag for it in nodes if it.tag is not None):
        yield _without(root, tag)
    for node in nodes:
        if node.sort is not None:
            for substitute in _substitutes(node):
                yield _replaced(root, node, substitute)


def _substitutes(node: Node) -> list[Node]:
    options = [it for it in node.walk() if it.sort == node.sort]
    if isinstance(node.sort, Type):
        options += (literal(node.sort, it) for it in (*COMMON[node.sort][:2], None))
    return sorted((it for it in dict.fromkeys(options) if it.size() < node.size()), key=Node.size)


def _replaced(root: Node, old: Node, new: Node) -> Node:
    """Every copy is replaced, since a grouping key must stay the same in all its places."""
    if root == old:
        return new
    children = (it if isinstance(it, str) else _replaced(it, old, new) for it in root.children)
    return replace(root, children=tuple(children))


def _without(root: Node, tag: object) -> Node:
    children: list[Node | str] = []
    for child in root.children:
        if isinstance(child, str):
            children.append(child)
        elif child.tag != tag:
            children.append(_without(child, tag))
        elif not root.separator:
            children.append("")
    return replace(root, children=tuple(children))


def _smaller_datasets(case: Case) -> Iterator[Case]:
    words = set(re.findall(r"\w+", case.statement.node.render({})))
    tables, settings = case.dataset.tables, case.dataset.settings
    used = tuple(_narrowed(it, words) for it in tables if it.name in words)
    if used != tables:
        yield replace(case, dataset=replace(case.dataset, tables=used))
    for at in range(len(settings)):
        yield replace(
            case, dataset=replace(case.dataset, settings=settings[:at] + settings[at + 1 :])
        )
    for at, table in enumerate(tables):
        for smaller in _smaller_tables(table):
            yield replace(
                case,
                dataset=replace(case.dataset, tables=(*tables[:at], smaller, *tables[at + 1 :])),
            )


def _narrowed(table: Table, names: set[str]) -> Table:
    kept = [
        at for at, it in enumerate(table.fields) if it.name in names or table.has_key and not at
    ] or [0]
    rows = tuple(tuple(row[at] for at in kept) for row in table.rows)
    return replace(table, fields=tuple(table.fields[at] for at in kept), rows=rows)


def _smaller_tables(table: Table) -> Iterator[Table]:
    rows = table.rows
    if table.is_parquet:
        yield replace(table, is_parquet=False)
    if table.chunk < len(rows):
        yield replace(table, chunk=len(rows))
    length = len(rows)
    while length:
        for start in range(0, len(rows), length):
            yield replace(table, rows=rows[:start] + rows[start + length :])
        length //= 2
