"""All pairs of two relations, `q` and `d`, with each ending and in each spelling."""

from .bounds import Value, plus
from .composer import Composer, Query, listed, where
from .endings import direction
from .expressions import Scope
from .relations import merged, relation, semi_join

_MOST_PAIRS = 20_000


class Pairs:
    def __init__(self, dice: Composer, has_conditions: bool = True) -> None:
        self.dice = dice
        is_small = len(dice.data.tables["docs"].rows) ** 2 < _MOST_PAIRS
        sides = [("probes", "docs")] * 3 + [("docs", "probes")] + [("docs", "docs")] * is_small
        self.q, self.d = (relation(dice, it, is_exact=True) for it in dice.choice(sides))
        own, theirs = self.q.scope(dice, "q"), self.d.scope(dice, "d")
        self.scope = merged(theirs, own)
        self.rows = self.q.rows * self.d.rows
        self.k = dice.choice((1, 1, 2, 3, 5, 10))
        self.conditions = self._conditions() if has_conditions else []

        def distance() -> Value:
            a, b = (it.vector(dice.chance(0.1), dice.data.width) for it in (own, theirs))
            return own.distance(
                own.vectors[0] if a.error else a, theirs.vectors[0] if b.error else b
            )

        self.score = self.scope.scored(distance())
        if dice.chance(0.08):
            other = distance()
            self.score = plus(f"({self.score.sql} + {other.sql})", self.score, other)
        self.columns: list[Value | str] = ["q.id", "d.id", *[self.score] * dice.chance(0.5)]
        self.is_total = dice.chance(0.6)
        self.order = self.score.sql + direction(dice) + f", d.id{direction(dice)}" * self.is_total

    def _conditions(self) -> list[str]:
        dice = self.dice
        seen = "SELECT s.dst FROM edges s WHERE s.src = q.id"
        chances = {
            dice.choice(("q.g = d.g", "d.g = q.g", "q.g IS NOT DISTINCT FROM d.g")): 0.3,
            f"q.id {dice.choice(('<', '<>', '<>', '>='))} d.id": 0.25,
            dice.choice(("q.g <> d.g", "d.w <= q.w", "(q.id + d.id) % 3 > 0")): 0.12,
            dice.choice(
                (f"NOT EXISTS ({seen} AND s.dst = d.id)",) * 3 + (f"d.id NOT IN ({seen})",)
            ): 0.15,
            self.d.scope(dice, "d").plain_condition(): 0.15,
            semi_join(dice, "d.id"): 0.08,
        }
        return [condition for condition, chance in chances.items() if dice.chance(chance)]

    def joined(self, *further: str) -> str:
        q, d, conditions = f"{self.q.sql} q", f"{self.d.sql} d", [*self.conditions, *further]
        first, second = self.dice.sample((q, d), 2)
        if conditions and self.dice.chance(0.5):
            return f"FROM {first} JOIN {second} ON {' AND '.join(conditions)}"
        return f"FROM {first}{self.dice.choice((',', ' CROSS JOIN'))} {second}{where(conditions)}"

    def correlated(self, *further: str) -> str:
        return f"FROM {self.d.sql} d{where([*self.conditions, *further])}"

    def ranking(self, sql: str, columns: list[Value | str] | None = None) -> Query:
        candidates = "" if self.is_total else f"SELECT q.id, d.id, {self.score.sql} {self.joined()}"
        return self.dice.query(sql, columns or self.columns, candidates=candidates)


def limit(dice: Composer) -> Query:
    it = Pairs(dice)
    order = f"{it.score.sql}{direction(dice)}, q.id, d.id"
    sql = f"SELECT {listed(it.columns)} {it.joined()} ORDER BY {order} LIMIT {it.k}"
    return dice.query(sql, it.columns, is_ordered=True)


def window(dice: Composer) -> Query:
    it, function = Pairs(dice), dice.choice(("row_number", "row_number", "rank", "dense_rank"))
    place = f"{function}() OVER (PARTITION BY q.id ORDER BY {it.order})"
    test = dice.choice((f"<= {it.k}", f"<= {dice.number(it.k).sql}", f"< {it.k + 1}", f"= {it.k}"))
    if dice.chance(0.5):
        return it.ranking(f"SELECT {listed(it.columns)} {it.joined()} QUALIFY {place} {test}")
    columns = [*it.columns, place]
    inner = dice.source(f"SELECT {listed(columns)} {it.joined()}")
    return it.ranking(f"SELECT * FROM {inner} r WHERE c{len(columns)} {test}", columns)


def distinct_on(dice: Composer) -> Query:
    it = Pairs(dice)
    select = f"SELECT DISTINCT ON (q.id) {listed(it.columns)}"
    return it.ranking(f"{select} {it.joined()} ORDER BY q.id, {it.order}")


def lateral(dice: Composer) -> Query:
    it = Pairs(dice)
    best = f"(SELECT {listed(it.columns[1:])} {it.correlated()} ORDER BY {it.order} LIMIT {it.k}) n"
    joins = (", LATERAL {}", " LEFT JOIN LATERAL {} ON true", " CROSS APPLY {}")
    return it.ranking(f"SELECT q.id, n.* FROM {it.q.sql} q{dice.choice(joins).format(best)}")


def subquery(dice: Composer) -> Query:
    it = Pairs(dice)
    best = f"SELECT d.id {it.correlated()} ORDER BY {it.order} LIMIT 1"
    return it.ranking(f"SELECT q.id, ({best}) AS best FROM {it.q.sql} q", it.columns[:2])


def nearest(dice: Composer) -> Query:
    it = Pairs(dice, has_conditions=False)
    it.is_total = False
    join = f"{dice.choice(('', '', 'LEFT '))}JOIN {it.d.sql} d {dice.choice(('', '', 'EXACT '))}"
    k, by = "" if it.k == 1 else f"{it.k} ", dice.choice(("DISTANCE", "SIMILARITY"))
    tables = f"{it.q.sql} q {join}NEAREST {k}BY {by} {it.score.sql}"
    return it.ranking(f"SELECT {listed(it.columns)} FROM {tables}")


def arg_min(dice: Composer) -> Query:
    it, name = Pairs(dice), dice.choice(("arg_min", "arg_max", "min_by", "max_by"))
    it.is_total = False
    best = f"{name}(d.id, {it.score.sql})"
    if dice.chance(0.4):
        best = f"unnest({name}(d.id, {it.score.sql}, {it.k}))"
    return it.ranking(f"SELECT q.id, {best} AS best {it.joined()} GROUP BY q.id", it.columns[:2])


def threshold(dice: Composer) -> Query:
    it = Pairs(dice)
    near, select = it.scope.threshold(it.score), f"SELECT {listed(it.columns)}"
    if dice.chance(0.25):
        exists = f"{dice.choice(('', 'NOT '))}EXISTS (SELECT 1 {it.correlated(near)})"
        return dice.query(f"SELECT q.id FROM {it.q.sql} q WHERE {exists}", it.columns[:1])
    if dice.chance(0.2):
        on = " AND ".join((*it.conditions, near))
        return dice.query(f"{select} FROM {it.q.sql} q LEFT JOIN {it.d.sql} d ON {on}", it.columns)
    return dice.query(f"{select} {it.joined(near)}", it.columns)


def aggregate(dice: Composer) -> Query:
    it = Pairs(dice)
    near = [it.scope.threshold(it.score)] * dice.chance(0.3)
    keys = dice.choice((["q.id"], ["q.id"], ["q.id"], ["q.id", "d.g"], ["q.g"], []))
    total = it.scope.aggregate(it.score, it.d.rows if "q.id" in keys else it.rows)
    if near and dice.chance(0.5):
        total = Value("count(*)", 0, 0, it.rows, 1)
    columns: list[Value | str] = [*keys, total]
    if keys == ["q.id"] and dice.chance(0.3):
        sql = f"SELECT q.id, (SELECT {total.sql} {it.correlated(*near)}) FROM {it.q.sql} q"
        return dice.query(sql, columns)
    grouping = f" GROUP BY {', '.join(keys)}" if keys else ""
    sql = f"SELECT {listed(columns)} {it.joined(*near)}{grouping}"
    if len(keys) == 2 and dice.chance(0.7):
        # As in late interaction: over the queries, of each group's best.
        inner = dice.source(sql)
        scope = Scope(dice, [], [Value("c1", 0, 0, it.q.id_limit, 1)], "c1")
        columns = ["c2", scope.aggregate(total.named("c3"), it.q.rows)]
        sql = f"SELECT {listed(columns).replace(' AS c', ' AS o')} FROM {inner} r GROUP BY c2"
    return dice.query(sql, columns)
