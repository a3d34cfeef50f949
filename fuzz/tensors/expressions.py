"""Random maps over vectors, scores, conditions and aggregates."""

import math
from dataclasses import dataclass, replace

from . import bounds
from .bounds import DOUBLE, Value, can_multiply, either, function, number, plus, times
from .composer import Composer, TooInexact

_DISTANCES = {
    "l2": ("l2_distance({}, {})", "l2_distance({}, {})", "({} <-> {})", "array_distance({}, {})"),
    "l1": ("l1_distance({}, {})", "({} <+> {})"),
    "inner": ("inner_product({}, {})", "inner_product({}, {})", "({} <#> {})"),
    "cosine": ("cosine_distance({}, {})", "({} <=> {})", "cosine_similarity({}, {})"),
}
_ATTEMPTS = 6


@dataclass(frozen=True)
class Scope:
    """The columns that an expression may use. All its vectors have one width."""

    dice: Composer
    vectors: list[Value]
    scalars: list[Value]
    key: str
    """An integer column."""
    model: str = ""

    def vector(self, depth: int, width: int = 0) -> Value:
        """Of any width, unless one is asked for."""
        dice, stored = self.dice, self.vectors[0].width
        if depth <= 0 and width in (0, stored):
            return dice.choice(self.vectors)
        if depth <= 0 or dice.chance(0.3):
            width = width or dice.choice((dice.data.width, dice.data.hidden))
            return self._product(self.vector(depth - 1), width)
        x = self.vector(depth - 1, width)
        if dice.chance(0.45):
            return self.unary(x)
        return self.binary(x, self._operand(x.width, depth - 1))

    def scalar(self, depth: int) -> Value:
        """A number that is computed from vectors."""
        dice, x = self.dice, self.vector(depth)
        if dice.chance(0.45):
            return self.scored(self.distance(x, self._partner(x, depth - 1)))
        s, n = x.sql, x.width
        choices = [
            bounds.total(f"array_sum({s})", x, n),
            bounds.mean(f"array_avg({s})", x, n),
            x.named(f"array_{dice.choice(('min', 'max'))}({s})"),
            x.named(f"({s})[{dice.randint(1, n)}]"),
            _norm(x),
        ]
        if not x.error:
            choices += [Value(f"{dice.choice(('argmax', 'argmin'))}({s})", 0, 0, n, 1)] * 3
        return self.scored(replace(dice.choice(choices), width=0))

    def decisive(self, depth: int) -> Value:
        """A scalar to rank or filter by."""
        for attempt in range(_ATTEMPTS):
            if (value := self.scalar(depth - attempt // 2)).is_decisive:
                return value
        raise TooInexact

    def distance(self, a: Value, b: Value) -> Value:
        # A cosine is ill-conditioned near 0, so its operands must be exact.
        metrics = ["l2", "l2", "l1"] + ["inner"] * 2 * can_multiply(a, b)
        metric = self.dice.choice(metrics + ["cosine"] * 3 * (not (a.error or b.error)))
        a, b = self.dice.sample((a, b), 2)
        if metric == "l2" and a.grain and b.grain and self.dice.chance(0.15):
            return _norm(plus(f"{a.sql} - {b.sql}", a, b))
        sql = self.dice.choice(_DISTANCES[metric]).format(a.sql, b.sql)
        return bounds.distance(sql, metric, a, b)

    def scored(self, value: Value) -> Value:
        """The scalar, perhaps through some arithmetic with numbers and columns."""
        dice = self.dice
        for _ in range(dice.choice((0, 0, 1, 1, 2, 3))):
            if dice.chance(0.3) and value.bits:
                value = self.unary(value)
            else:
                value = self.binary(value, self._factor())
        return value

    def threshold(self, value: Value) -> str:
        """A condition on a decisive value. Round limits are often met exactly."""
        dice, scale = self.dice, 2.0 ** round(math.log2(max(value.bound, 1)) - 2)
        limit = dice.number(0, 0.5, 1, 1, 2, scale, scale / 2).sql
        if dice.chance(0.1):
            return f"{value.sql} {dice.choice(('', 'NOT '))}BETWEEN 0.25 AND {limit}"
        return f"{value.sql} {dice.choice(('<', '<', '<=', '>', '>', '>=', '<>'))} {limit}"

    def plain_condition(self) -> str:
        """One that reads no vector."""
        column = self.dice.choice(self.scalars)
        if column.is_decisive and self.dice.chance(0.5):
            return f"{column.sql} {self.dice.choice(('> 0', '<= 1', 'IS NOT NULL'))}"
        return f"{self.key} {self.dice.choice(('% 2 = 0', '% 3 <> 1', '> 1', '< 12'))}"

    def aggregate(self, value: Value, rows: int) -> Value:
        dice, s = self.dice, value.sql
        only = f" FILTER (WHERE {self.plain_condition()})" if dice.chance(0.1) else ""
        # A sum of scalars is a DOUBLE or a BIGINT.
        term = value if value.width or not value.bits else replace(value, bits=DOUBLE)
        extreme = "vec_" * bool(value.width) + dice.choice(("min", "max"))
        choices = [
            *[bounds.total(f"sum({s}){only}", term, rows)] * 3,
            bounds.mean(f"avg({s}){only}", term, rows),
            value.named(f"{extreme}({s}){only}"),
        ]
        if value.width:
            choices.append(bounds.mean(f"(sum({s}) / count(*))", term, rows))
        else:
            choices += [choices[-1], Value(f"count({s}){only}", 0, 0, rows, 1)]
        return dice.choice(choices)

    def unary(self, x: Value) -> Value:
        s = x.sql
        choices = [
            *[x.named(f"relu({s})")] * 3,
            x.named(f"(-{s})"),
            x.named(f"abs({s})"),
            function(f"{self.dice.choice(('tanh', 'sigmoid'))}({s})", x, 1),
            function(f"exp(-abs({s}))", x, 1),
            function(f"{self.dice.choice(('sqrt', 'ln'))}(1 + abs({s}))", x, 1 + x.bound),
        ]
        if (most := x.bound + x.error) <= 1000:
            choices.append(function(f"power({s}, 2)", x, most**2, 2 * most))
        if most <= 8:
            choices.append(function(f"exp({s})", x, math.exp(most), math.exp(most)))
        if not x.error:
            choices.append(replace(x, sql=f"round({s})", bound=x.bound + 1, grain=1))
            choices.append(function(f"sqrt({s})", x, x.bound))
        if x.width:
            choices += [
                either(f"clip({s}, -1, 1)", x, number(1)),
                function(f"softmax({s})", x, 1, 2),
                function(f"log_softmax({s})", x, 2 * x.bound + x.width, 2),
                *[function(f"normalize({s})", x, 1)] * (not x.error),
            ]
        return self.dice.choice(choices)

    def binary(self, x: Value, y: Value) -> Value:
        dice = self.dice
        a, b = dice.sample((x, y), 2)
        choices = [plus(f"({a.sql} {sign} {b.sql})", a, b) for sign in "+-"]
        if can_multiply(a, b):
            choices += [times(f"({a.sql} * {b.sql})", a, b)] * 2
        if x.bits and dice.chance(0.3):
            choices.append(bounds.quotient(f"({x.sql} / {dice.choice((2, 3))})", x, number(3)))
            choices.append(bounds.quotient(f"({x.sql} / (1 + abs({y.sql})))", x, plus("", y, _ONE)))
        if x.width and dice.chance(0.5):
            choices.append(either(f"{dice.choice(('maximum', 'minimum'))}({x.sql}, {y.sql})", x, y))
        if x.width == y.width and dice.chance(0.3):
            choices.append(either(f"coalesce({x.sql}, {y.sql})", x, y))
            sql = f"CASE WHEN {self.plain_condition()} THEN {a.sql} ELSE {b.sql} END"
            choices.append(either(f"({sql})", a, b))
        return dice.choice(choices)

    def _product(self, x: Value, width: int) -> Value:
        matrix = self.dice.constant(x.width, width, model=self.model)
        terms = replace(times("", x, matrix), width=width)
        operands = f"{x.sql}, {matrix.sql}"
        if self.dice.chance(0.15):
            matrix = self.dice.constant(width, x.width, model=self.model)
            terms = replace(times("", x, matrix), width=width)
            forms = (f"{matrix.sql}, {x.sql}", f"{x.sql}, transpose({matrix.sql})")
            operands = self.dice.choice(forms)
        if self.dice.chance(0.6):
            return bounds.total(f"gemm({operands})", terms, x.width)
        bias = self.dice.constant(width, model=self.model)
        terms = replace(either("", terms, bias), bits=terms.bits)
        return bounds.total(f"gemm({operands}, {bias.sql})", terms, x.width + 1)

    def _factor(self) -> Value:
        if self.dice.chance(0.5):
            return self.dice.choice(self.scalars)
        return self.dice.number(1, 1, 2, 3, -1, 0.5, 0.25, -0.5, 0.1)

    def _partner(self, x: Value, depth: int) -> Value:
        """Another vector of that width."""
        if self.dice.chance(0.2 if len(self.vectors) > 1 else 0.7):
            return self.dice.constant(x.width, model=self.model)
        if depth <= 0 and (
            others := [it for it in self.vectors if it != x and it.width == x.width]
        ):
            return self.dice.choice(others)
        return self.vector(depth - 1, x.width)

    def _operand(self, width: int, depth: int) -> Value:
        if self.dice.chance(0.45):
            return self._factor()
        if self.dice.chance(0.1):
            return self.scalar(depth - 1)
        return self._partner(Value("", width, 0, 0, 0), depth)


def _norm(x: Value) -> Value:
    root = math.sqrt(x.width)
    norm = function(f"norm({x.sql})", x, x.bound * root, root)
    return replace(norm, width=0, is_decisive=bool(x.grain))


_ONE = number(1)
