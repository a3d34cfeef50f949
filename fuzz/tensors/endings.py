"""What a query makes of its rows: values, a filter, an aggregate or a ranking."""

from dataclasses import replace

from .bounds import Value
from .composer import Composer, Query, listed
from .relations import Rows, gather, scan


def depth(dice: Composer) -> int:
    return dice.choice((1, 1, 2, 2, 3, 4, 6))


def direction(dice: Composer) -> str:
    return dice.choice(("", "", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS FIRST"))


def values(rows: Rows) -> Query:
    scope, dice = rows.scope, rows.scope.dice
    columns: list[Value | str] = [scope.key]
    for _ in range(dice.choice((1, 1, 1, 2))):
        columns.append(scope.vector(depth(dice)) if dice.chance(0.3) else scope.scalar(depth(dice)))
    return dice.query(f"SELECT {listed(columns)} {rows.sql}", columns)


def filtered(rows: Rows) -> Query:
    scope, dice = rows.scope, rows.scope.dice
    value = scope.decisive(depth(dice))
    condition = scope.threshold(value)
    if dice.chance(0.15):
        condition = f"({condition} OR {scope.plain_condition()})"
    columns = [scope.key, dice.choice((value, rows.group, scope.vectors[0]))]
    return dice.query(f"SELECT {listed(columns)} {rows.filtered(condition).sql}", columns)


def aggregated(rows: Rows) -> Query:
    scope, dice = rows.scope, rows.scope.dice
    if dice.chance(0.15):
        rows = rows.filtered(scope.threshold(scope.decisive(1)))
    keys = dice.choice(([], [rows.group], [rows.group], [rows.group, f"{scope.key} % 2"]))
    columns: list[Value | str] = [*keys]
    for _ in range(dice.choice((1, 1, 2))):
        term = scope.vector(depth(dice) - 1) if dice.chance(0.7) else scope.scalar(depth(dice) - 1)
        total = scope.aggregate(term, rows.count)
        if total.width and dice.chance(0.4):
            count = Value("count(*)", 0, 0, rows.count, 1)
            after = replace(scope, vectors=[total], scalars=[count], key=count.sql, model="")
            total = after.vector(1) if dice.chance(0.5) else after.scalar(1)
        columns.append(total)
    columns += ["count(*)"] * dice.chance(0.2)
    grouping = f" GROUP BY {', '.join(keys)}" if keys else ""
    having = " HAVING count(*) > 1" * dice.chance(0.1)
    return dice.query(f"SELECT {listed(columns)} {rows.sql}{grouping}{having}", columns)


def ranked(rows: Rows, score: Value) -> Query:
    """The best rows by a decisive score, overall or in each group."""
    dice, key, k = rows.scope.dice, rows.scope.key, rows.scope.dice.choice((1, 2, 3, 5, 10, 70))
    order = f"{score.sql}{direction(dice)}"
    columns: list[Value | str] = [rows.group, key, *[score] * dice.chance(0.5)]
    select = f"SELECT {listed(columns)} {rows.sql}"
    if not rows.is_keyed or dice.chance(0.25):
        partition = dice.choice(("", "", f"PARTITION BY {rows.group} "))
        return dice.query(
            f"{select} QUALIFY rank() OVER ({partition}ORDER BY {order}) <= {k}", columns
        )
    if dice.chance(0.25):
        # Only the scores are settled where there is no further key.
        return dice.query(
            f"SELECT {score.sql} {rows.sql} ORDER BY {order} LIMIT {k}", [score], True
        )
    ending = f"LIMIT {k}{dice.choice(('', '', '', ' OFFSET 1', ' OFFSET 4'))}"
    return dice.query(f"{select} ORDER BY {order}, {key}{direction(dice)} {ending}", columns, True)


def any_ending(rows: Rows) -> Query:
    dice = rows.scope.dice
    if dice.chance(0.1):
        return ranked(rows, rows.scope.decisive(depth(dice)))
    return dice.choice((values, values, filtered, aggregated, aggregated))(rows)


def search(dice: Composer) -> Query:
    """For one vector, often among the rows that another table allows."""
    rows = dice.choice((scan, gather))(dice, "docs", True)
    scope, target = rows.scope, dice.constant(dice.data.width, model=rows.scope.model)
    if dice.chance(0.2):
        target = dice.data.columns["probes"]["x"].named(
            "(SELECT x FROM probes ORDER BY id LIMIT 1)"
        )
    score = scope.scored(scope.distance(dice.choice(scope.vectors), target))
    if dice.chance(0.7):
        return ranked(rows, score)
    columns: list[Value | str] = [scope.key, *[score] * dice.chance(0.5)]
    return dice.query(
        f"SELECT {listed(columns)} {rows.filtered(scope.threshold(score)).sql}", columns
    )
