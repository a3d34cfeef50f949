"""What an engine made of a statement."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

Rows = list[tuple[object, ...]]


class Cause(Enum):
    REFUSAL = auto()
    CONSTRAINT = auto()
    ARITHMETIC = auto()
    """Overflow, division by zero or a failed CAST, which another order of evaluation may avoid."""
    INTERNAL = auto()
    """An internal error or a panic, after which the engine still works."""
    CRASH = auto()
    HANG = auto()


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str

    def gist(self) -> str:
        """The start of the message, without what differs from one statement to the next."""
        line = self.message.partition("\n")[0]
        return re.sub(r"""'[^']*'|"[^"]*"|\(.*|\b[\w.]*\d[\w.]*""", "…", line)[:100]


Outcome = Rows | Failure


def same_rows(a: Rows, b: Rows, is_ordered: bool) -> bool:
    """Numbers are equal by value, whatever their type. NaN equals NaN, and -0 equals 0."""
    left, right = map(_comparable, a), map(_comparable, b)
    return list(left) == list(right) if is_ordered else Counter(left) == Counter(right)


_NAN = object()


def _comparable(value: object) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(_comparable, value))
    return _NAN if value != value else value
