"""What an engine made of a statement."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

import gemmdb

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


BREAKS = (Cause.INTERNAL, Cause.CRASH, Cause.HANG)


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str

    def gist(self) -> str:
        """The start of the message, without what differs from one statement to the next."""
        line = self.message.partition("\n")[0]
        return re.sub(r"""'[^']*'|"[^"]*"|\(.*|\b[\w.]*\d[\w.]*""", "…", line)[:100]


Outcome = Rows | Failure

# gemmdb has one class for all errors of SQL, so their words must tell them apart.
_GEMMDB_CAUSES = {
    Cause.INTERNAL: r"panic|internal error|bug in DataFusion",
    Cause.ARITHMETIC: r"overflow|divi\w+ by zero|can't cast value|cannot cast (string|to)"
    r"|out of range|too (large|small)",
    Cause.CONSTRAINT: r"NOT NULL",
}


def cause_in_gemmdb(error: Exception) -> Cause:
    # The lines from "line 1:" on quote the statement.
    message = str(error).partition("\nline 1:")[0]
    for cause, words in _GEMMDB_CAUSES.items():
        if re.search(words, message, re.IGNORECASE):
            return cause
    return Cause.REFUSAL if isinstance(error, gemmdb.Error) else Cause.INTERNAL


def same_rows(a: Rows, b: Rows, is_ordered: bool) -> bool:
    """Numbers are equal by value, whatever their type. NaN equals NaN, and -0 equals 0."""
    left, right = map(comparable, a), map(comparable, b)
    return list(left) == list(right) if is_ordered else Counter(left) == Counter(right)


_NAN = object()


def comparable(value: object) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    return _NAN if value != value else value
