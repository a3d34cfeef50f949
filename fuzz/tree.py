"""Statements as trees of templates, which tell the shrinker what it may change."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

SLOT = re.compile(r"\{(\w*)\}")


@dataclass(frozen=True, slots=True)
class Node:
    """A piece of SQL. No change that `sort` and `tag` allow may leave the answer undetermined."""

    template: str
    """The children fill its slots in order. A slot's name is only a label."""
    children: tuple[Node | str, ...] = ()
    sort: Hashable = None
    """Any node of the same sort may take this one's place."""
    tag: Hashable = None
    """The nodes with one tag may be left out, but only together."""
    separator: str = ""
    """If there is one, it joins all the children into a single slot."""

    def render(self, spellings: Mapping[str, str]) -> str:
        """The text, with the templates that are keys of `spellings` written as their values."""
        parts = [it if isinstance(it, str) else it.render(spellings) for it in self.children]
        if self.separator:
            parts = [self.separator.join(parts)]
        return _unlabelled(spellings.get(self.template, self.template)).format(*parts)

    def walk(self) -> Iterator[Node]:
        """This node and all below it, parents first."""
        yield self
        for child in self.children:
            if isinstance(child, Node):
                yield from child.walk()

    def size(self) -> int:
        return sum(1 for _ in self.walk())


@functools.cache
def _unlabelled(template: str) -> str:
    return SLOT.sub("{}", template)


def sql(template: str, *children: Node | str, sort: Hashable = None) -> Node:
    return Node(template, children, sort)


def joined(items: Iterable[Node | str], separator: str = ", ") -> Node:
    return Node("{}", tuple(items), separator=separator)


def tagged(tag: Hashable, child: Node | str) -> Node:
    return Node("{}", (child,), tag=tag)


def optional(template: str, *children: Node | str) -> Node:
    """A part that may be left out by itself."""
    return Node(template, children, tag=object())


def pinned(node: Node) -> Node:
    """The same node, of which only the parts may be replaced."""
    return replace(node, sort=None)
