"""Which rows meet: a table, edges with their ends, or an aggregate joined back to its nodes."""

from dataclasses import dataclass, replace

from .bounds import Value, either
from .composer import Composer, where
from .expressions import Scope


@dataclass(frozen=True)
class Relation:
    """A table or a query with the columns id, g, w and x. Its ids are unique, and never NULL."""

    sql: str
    w: Value
    x: Value
    rows: int
    id_limit: int
    """Above every id and g."""

    def scope(self, dice: Composer, alias: str) -> Scope:
        x, w = self.x.named(f"{alias}.x"), self.w.named(f"{alias}.w")
        return Scope(dice, [x], [w], f"{alias}.id")


@dataclass(frozen=True)
class Rows:
    """A FROM and a WHERE. The scope's key tells the rows apart, if `is_keyed`."""

    tables: str
    conditions: list[str]
    scope: Scope
    group: str
    count: int
    id_limit: int
    is_keyed: bool = True

    @property
    def sql(self) -> str:
        return f"FROM {self.tables}{where(self.conditions)}"

    def filtered(self, condition: str) -> "Rows":
        return replace(self, conditions=[*self.conditions, condition])


def relation(dice: Composer, table: str = "docs", is_exact: bool = False) -> Relation:
    if dice.nesting and dice.chance(0.7):
        dice.nesting -= 1
        for _ in range(4):
            rows = dice.choice((scan, scan, gather, gather, joined_back))(dice, table)
            nested = dice.choice((mapped, mapped, grouped, nearest))(rows)
            if not is_exact or not nested.x.error and nested.w.is_decisive:
                dice.is_nested = True
                return nested
    return stored(dice, table)


def stored(dice: Composer, table: str) -> Relation:
    w, x = dice.data.columns[table].values()
    return Relation(table, w, x, len(dice.data.tables[table].rows), dice.data.id_limit)


def merged(*scopes: Scope) -> Scope:
    vectors, scalars = (
        [x for it in scopes for x in it.vectors],
        [w for it in scopes for w in it.scalars],
    )
    return replace(scopes[0], vectors=vectors, scalars=scalars)


def semi_join(dice: Composer, key: str) -> str:
    e, negation = dice.name("e"), dice.choice(("", "", "NOT "))
    only = dice.choice((f"{e}.w > 0", f"{e}.n <> 2", f"{e}.dst > 2"))
    if dice.chance(0.5):
        return f"{key} {negation}IN (SELECT {e}.dst FROM edges {e} WHERE {only})"
    return f"{negation}EXISTS (SELECT 1 FROM edges {e} WHERE {e}.dst = {key} AND {only})"


def scan(dice: Composer, table: str = "docs", is_exact: bool = False) -> Rows:
    items, t = relation(dice, table, is_exact), dice.name("t")
    tables, scope = f"{items.sql} {t}", items.scope(dice, t)
    if dice.chance(0.15):
        scope = replace(scope, model=dice.name("m"))
        tables += f" CROSS JOIN model {scope.model}"
    conditions = [scope.plain_condition()] * dice.chance(0.3)
    return Rows(tables, conditions, scope, f"{t}.g", items.rows, items.id_limit)


def gather(dice: Composer, table: str = "docs", is_exact: bool = False) -> Rows:
    if dice.chance(0.2):
        rows = scan(dice, table, is_exact)
        return rows.filtered(semi_join(dice, rows.scope.key))
    e, columns = dice.name("e"), dice.data.columns["edges"]
    scope = Scope(dice, [], [it.named(f"{e}.{it.sql}") for it in columns.values()], f"{e}.id")
    tables, count, is_keyed = f"edges {e}", len(dice.data.tables["edges"].rows), True
    for end in ("src", "dst")[: dice.randint(1, 2)]:
        nodes, n = relation(dice, table if end == "src" else "docs", is_exact), dice.name("n")
        own, on = nodes.scope(dice, n), f"{n}.id = {e}.{end}"
        join = dice.choices(("", "LEFT ", "RIGHT ", "FULL ", "lookup"), (10, 4, 1, 1, 2))[0]
        if join == "lookup":
            x = nodes.x.named(f"(SELECT x FROM {nodes.sql} {n} WHERE {on})")
            scope = replace(scope, vectors=[*scope.vectors, x])
            continue
        if dice.chance(0.1):
            on, count, is_keyed = f"{n}.g = {e}.{end}", count * nodes.rows, False
        elif (end, join, nodes.sql) == ("src", "", "docs") and dice.chance(0.2):
            own.scalars.append(Value(f"(6 / {e}.n)", 0, 0, 6, 1))
        if dice.chance(0.15):
            on += f" AND {dice.choice((f'{e}.src <> {e}.dst', f'{n}.id % 2 = {e}.n % 2'))}"
        if join in ("RIGHT ", "FULL "):
            count, is_keyed = count + nodes.rows, False
        tables, scope = f"{tables} {join}JOIN {nodes.sql} {n} ON {on}", merged(scope, own)
    conditions = [scope.plain_condition()] * dice.chance(0.2)
    return Rows(tables, conditions, scope, f"{e}.dst", count, dice.data.id_limit, is_keyed)


def joined_back(dice: Composer, table: str = "docs", is_exact: bool = False) -> Rows:
    """Each node with an aggregate over its neighbours, or over its own group."""
    nodes, n, a = relation(dice, table, is_exact), dice.name("n"), dice.name("a")
    own, key = nodes.scope(dice, n), dice.choice(("id", "id", "g"))
    rows = gather(dice) if key == "id" else scan(dice, table)
    if dice.chance(0.2):
        x = rows.scope.aggregate(message(rows.scope), rows.count)
        x = x.named(f"(SELECT {x.sql} {rows.filtered(f'{rows.group} = {n}.{key}').sql})")
        tables, scope = f"{nodes.sql} {n}", replace(own, vectors=[*own.vectors, x])
    else:
        sums, join = grouped(rows), dice.choice(("JOIN", "JOIN", "LEFT JOIN"))
        tables = f"{nodes.sql} {n} {join} {sums.sql} {a} ON {a}.id = {n}.{key}"
        scope = merged(own, sums.scope(dice, a))
    mine, theirs = scope.vectors
    if dice.chance(0.3):
        theirs = either(f"coalesce({theirs.sql}, {mine.sql})", theirs, mine)
    scope = replace(scope, vectors=[scope.binary(theirs, mine)])
    return Rows(tables, [], scope, f"{n}.g", nodes.rows, nodes.id_limit)


def message(scope: Scope) -> Value:
    return scope.vector(scope.dice.choice((0, 1, 1, 2)), scope.dice.data.width)


def grouped(rows: Rows) -> Relation:
    scope, g = rows.scope, rows.group
    x = scope.aggregate(message(scope), rows.count)
    w = scope.aggregate(scope.dice.choice(scope.scalars), rows.count)
    source = rows.filtered(f"{g} IS NOT NULL").sql
    sql = f"SELECT {g} AS id, {g} % 3 AS g, {w.sql} AS w, {x.sql} AS x {source} GROUP BY {g}"
    return Relation(scope.dice.source(sql), w, x, min(rows.count, rows.id_limit), rows.id_limit)


def mapped(rows: Rows) -> Relation:
    if not rows.is_keyed:
        return grouped(rows)
    scope, dice = rows.scope, rows.scope.dice
    x, w = message(scope), scope.scalar(0) if dice.chance(0.3) else dice.choice(scope.scalars)
    if dice.chance(0.2):
        rows = rows.filtered(scope.threshold(scope.decisive(1)))
    sql = f"SELECT {scope.key} AS id, {rows.group} AS g, {w.sql} AS w, {x.sql} AS x {rows.sql}"
    return Relation(dice.source(sql), w, x, rows.count, rows.id_limit)


def nearest(rows: Rows) -> Relation:
    """The nearest documents of each of the first rows, in a group for each."""
    items, dice = mapped(rows), rows.scope.dice
    if items.x.error:
        return items
    docs, q, d, k = stored(dice, "docs"), dice.name("q"), dice.name("d"), dice.randint(1, 3)
    own, theirs = items.scope(dice, q), docs.scope(dice, d)
    score = own.distance(*own.vectors, *theirs.vectors)
    sql = (
        f"SELECT {q}.id * {docs.id_limit} + {d}.id AS id, {q}.id AS g, {score.sql} AS w, {d}.x"
        f" FROM {items.sql} {q}, docs {d} WHERE {q}.id < 12"
        f" QUALIFY row_number() OVER (PARTITION BY {q}.id ORDER BY {score.sql}, {d}.id) <= {k}"
    )
    return Relation(dice.source(sql), score, docs.x, 12 * k, 12 * docs.id_limit)
