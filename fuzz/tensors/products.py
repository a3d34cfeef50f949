"""Sums of products over two to four tables of cells."""

from dataclasses import dataclass, replace

from . import bounds
from .bounds import DOUBLE, Value, number, times
from .composer import Composer, Query, listed, where
from .dataset import CELL_TABLES


@dataclass(frozen=True)
class Factor:
    """A table or a query with the columns i, j and v."""

    sql: str
    v: Value
    rows: int
    fan_out: int


def product(dice: Composer) -> Query:
    sql, columns, _ = _sum(dice, dice.choice((2, 2, 2, 3, 3, 4)), is_matrix=False)
    return dice.query(sql, columns)


def _factor(dice: Composer) -> Factor:
    if dice.nesting and dice.chance(0.3):
        dice.nesting -= 1
        sql, (*_, v), fan_out = _sum(dice, 2, is_matrix=True)
        if isinstance(v, Value) and v.is_decisive:
            dice.is_nested = True
            sql = f"SELECT c1 AS i, c2 AS j, c3 AS v FROM ({sql}) m"
            return Factor(dice.source(sql), v, fan_out**2, fan_out)
    name, data = dice.choice(CELL_TABLES), dice.data
    return Factor(name, data.columns[name]["v"], len(data.tables[name].rows), data.fan_out[name])


def _sum(dice: Composer, count: int, is_matrix: bool) -> tuple[str, list[Value | str], int]:
    """A chain, a star or a ring of joins. It also gives a bound on the values of each key."""
    factors = {alias: _factor(dice) for alias in "abcd"[:count]}
    axes = {alias: [f"{alias}.{it}" for it in dice.choice(("ij", "ij", "ji"))] for alias in factors}
    first, *others = factors
    joins, rows = {}, factors[first].rows
    for place, alias in enumerate(others):
        earlier = "abcd"[place if dice.chance(0.8) else dice.randint(0, place)]
        joins[alias] = f"{axes[earlier][1]} = {axes[alias][0]}"
        rows *= factors[alias].fan_out
    i, j = axes[first][0], axes[others[-1]][1]
    chances = {
        f"{i} {dice.choice(('=', '<', '<>'))} {j}": 0.15,
        f"{dice.choice(others)}.v > 0": 0.1,
    }
    conditions = [condition for condition, chance in chances.items() if dice.chance(chance)]
    if dice.chance(0.6):
        joined = (f"JOIN {factors[it].sql} {it} ON {on}" for it, on in joins.items())
        tables = f"{factors[first].sql} {first} {' '.join(joined)}"
    else:
        tables = ", ".join(f"{factors[it].sql} {it}" for it in dice.sample(list(factors), count))
        conditions = [*joins.values(), *conditions]

    keys = [i, j]
    if not is_matrix:
        keys = dice.choice((keys, keys, keys, [j, i], [i], [j], [], [i, axes[first][1]]))
    values = [it.v.named(f"{alias}.v") for alias, it in factors.items()]
    totals = [_total(dice, values, rows) for _ in range(1 if is_matrix else dice.choice((1, 1, 2)))]
    columns: list[Value | str] = [*keys, *totals]
    grouping = f" GROUP BY {', '.join(keys)}" if keys else ""
    sql = f"SELECT {listed(columns)} FROM {tables}{where(conditions)}{grouping}"
    return sql, columns, max(it.fan_out for it in factors.values())


def _total(dice: Composer, values: list[Value], rows: int) -> Value:
    if dice.chance(0.15):
        return Value(f"count({dice.choice(('*', '*', values[0].sql))})", 0, 0, rows, 1)
    terms = dice.sample(values, len(values) - dice.chance(0.1))
    if dice.chance(0.3):
        terms.insert(dice.randint(0, len(terms)), dice.number(2, 3, -1, 0.5, 0.1))
    term, *rest = terms
    for other in rest:
        if other.bits and dice.chance(0.15):
            sql = f"{term.sql} / (1 + abs({other.sql}))"
            term = bounds.quotient(sql, term, bounds.plus("", other, number(1)))
        elif other.bits and not (term.error or other.error) and other.grain and dice.chance(0.1):
            # By 0 too, which gives an infinity or a NaN.
            term = times("", term, number(1 / other.grain)).named(f"{term.sql} / {other.sql}")
            term = bounds.quotient(term.sql, term, other)
        else:
            term = times(f"{term.sql} * {other.sql}", term, other)
        term = term.named(f"({term.sql})") if dice.chance(0.2) else term
    if dice.chance(0.15):
        divisor = dice.choice((2, 3, 4.0))
        sql, is_truncated = f"{term.sql} / {divisor}", term.is_integer and isinstance(divisor, int)
        term = term.named(sql) if is_truncated else bounds.quotient(sql, term, number(divisor))
    term = replace(term, bits=DOUBLE if term.bits else 0)
    if dice.chance(0.08):
        return bounds.mean(f"avg({term.sql})", term, rows)
    return bounds.total(f"sum({term.sql})", term, rows)
