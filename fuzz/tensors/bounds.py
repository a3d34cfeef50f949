"""Expressions that carry a bound on their rounding error, by running error analysis.

Small multiples of a power of two add and multiply exactly, in any order, so most expressions have
no error at all. The others are compared within their bound.
"""

import math
from dataclasses import dataclass, replace

FLOAT, DOUBLE = 24, 53
# Vulkan allows exp and log several units in the last place, and tanh is made of them.
_FUNCTION_ROUNDINGS = 64


@dataclass(frozen=True)
class Value:
    sql: str
    width: int
    """0 for a scalar."""
    bits: int
    """Of its significand; 0 for an integer or a bare number, which take the other operand's."""
    bound: float
    """On the magnitude of its finite values."""
    grain: float
    """A power of two that divides each of them, or 0."""
    may_be_infinite: bool = False
    error: float = 0
    is_decisive: bool = True
    """Whether a ranking or a threshold on it must give the same rows in every plan."""

    @property
    def is_integer(self) -> bool:
        return not self.bits and self.grain >= 1

    def named(self, sql: str) -> "Value":
        return replace(self, sql=sql)


def number(value: float, sql: str = "") -> Value:
    grain = 1 / value.as_integer_ratio()[1] if isinstance(value, float) else 1
    text = sql or (f"({value})" if value < 0 else str(value))
    return Value(text, 0, 0, abs(value), grain if grain >= 1 / 256 else 0)


def either(sql: str, *values: Value) -> Value:
    """What is always one of `values`, such as a CASE or a maximum."""
    return Value(
        sql,
        max(it.width for it in values),
        max(it.bits for it in values),
        max(it.bound for it in values),
        min(it.grain for it in values),
        any(it.may_be_infinite for it in values),
        max(it.error for it in values),
        all(it.is_decisive for it in values),
    )


def rounded(value: Value, roundings: int = 1) -> Value:
    """`value` as it is computed, in that many steps that may each round."""
    bits = value.bits or DOUBLE
    if value.is_integer or value.bound < value.grain * 2**bits and not value.error:
        return value
    error = value.error + roundings * 2.0 ** (1 - bits) * (value.bound + value.error)
    return replace(value, grain=0, error=error, is_decisive=value.is_decisive and not value.width)


def plus(sql: str, a: Value, b: Value) -> Value:
    return rounded(replace(either(sql, a, b), bound=a.bound + b.bound, error=a.error + b.error))


def can_multiply(a: Value, b: Value) -> bool:
    """An infinity times what rounds to about 0 may be NaN or either infinity."""
    return (a.is_decisive or not b.may_be_infinite) and (b.is_decisive or not a.may_be_infinite)


def times(sql: str, a: Value, b: Value) -> Value:
    error = a.error * b.bound + b.error * a.bound + a.error * b.error
    product = replace(either(sql, a, b), bound=a.bound * b.bound, grain=a.grain * b.grain)
    return rounded(replace(product, error=error))


def quotient(sql: str, a: Value, divisor: Value) -> Value:
    """The divisor is at least 1. A GPU does not round a quotient correctly."""
    error = a.error + a.bound * divisor.error
    return rounded(replace(either(sql, a, divisor), bound=a.bound, grain=0, error=error), 4)


def function(sql: str, a: Value, bound: float, slope: float = 1) -> Value:
    """A smooth function of `a`, with bounds on its result and on its derivative."""
    result = replace(a, sql=sql, bound=max(bound, 1), grain=0, error=slope * a.error)
    return rounded(result, _FUNCTION_ROUNDINGS + a.width)


def total(sql: str, term: Value, count: int) -> Value:
    """A sum of up to `count` terms, in any order."""
    count = max(count, 1)
    result = replace(term, sql=sql, bound=count * term.bound, error=count * term.error)
    result = rounded(result, count)
    return replace(result, is_decisive=not result.error)


def mean(sql: str, term: Value, count: int) -> Value:
    result = rounded(replace(term, sql=sql, grain=0), count + 4)
    return replace(result, is_decisive=False)


def distance(sql: str, metric: str, a: Value, b: Value) -> Value:
    """It is computed in f64, and a ranking by it is exact if its operands are."""
    a, b, width = replace(a, bits=DOUBLE), replace(b, bits=DOUBLE), a.width
    if metric == "cosine":
        result = function(sql, either(sql, a, b), 2)
    else:
        result = total(sql, (times if metric == "inner" else plus)(sql, a, b), width)
    if metric == "l2":
        result = rounded(replace(result, bound=result.bound / math.sqrt(width), grain=0), 4 + width)
    return replace(result, width=0, is_decisive=not (a.error or b.error))
