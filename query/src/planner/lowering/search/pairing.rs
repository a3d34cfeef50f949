//! Brings the joins below a distance to one form: two sides, and the conditions under which their rows meet.
//!
//! A join above the pairs moves down to the side that it reads. If it reads both, and only asks
//! whether a match exists, it becomes a lookup.

use std::sync::Arc;

use compute_bridge::Metric;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{
    Column, DFSchemaRef, ExprSchema, JoinType, NullEquality, Result, ScalarValue,
};
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, Join, JoinConstraint, LogicalPlan, Operator, binary_expr, lit,
};

use super::conditions::{as_difference_norm, as_key, is_of};
use crate::exprs::build::{Build, as_exprs, holds, one_row};
use crate::exprs::{any_part, as_call};
use crate::functions::Distance;
use crate::operators::search::{Lookup, MatchKind};
use crate::planner::lowering::Recognition::{self, Match, NearMiss, Unrelated};
use crate::planner::lowering::flat::Flat;
use crate::planner::lowering::inspect::varies_between_calls;
use crate::planner::spool::With;

/// The rows of a plan, as pairs. Its expressions name the columns of its sides, and the marks of its lookups.
pub(super) struct Pairing {
    pub function: Distance,
    /// Whether the query has the norm of their difference instead, for which it is only a bound.
    pub is_implied: bool,
    pub sides: [LogicalPlan; 2],
    /// Over each side.
    pub vectors: [Expr; 2],
    /// Whether the second vector is a constant, and its side one row.
    pub is_single: bool,
    pub conditions: Vec<Expr>,
    /// Each with its input and its mark.
    pub lookups: Vec<(Lookup<Expr>, LogicalPlan, Column)>,
    /// The spools that its plans may read, from the innermost.
    pub spools: Vec<With>,
    /// Whether a join has moved below conditions that used to thin out its input.
    pub is_eager: bool,
    /// How many joins lay above the pairs.
    joins: usize,
    /// The plan's schema, and what each of its columns is.
    schema: DFSchemaRef,
    columns: Vec<Expr>,
}

/// The distances in `exprs` that read a column, with their vectors. Those that are only implied come last.
fn distances(exprs: &[Expr]) -> Vec<(Metered, [&Expr; 2])> {
    let mut calls = Vec::new();
    for expr in exprs {
        let _ = expr.apply(|part| {
            let called = as_distance_call(part).map(|(it, vectors)| ((it.clone(), false), vectors));
            let implied = || Some(((Distance::new(Metric::L2), true), as_difference_norm(part)?));
            calls.extend(called.or_else(implied).filter(|_| part.any_column_refs()));
            Ok(TreeNodeRecursion::Continue)
        });
    }
    calls.sort_by_key(|((_, is_implied), _)| *is_implied);
    calls
}

/// A distance, and whether the query only has the norm of a difference.
type Metered = (Distance, bool);

fn as_distance_call(expr: &Expr) -> Option<(&Distance, [&Expr; 2])> {
    let (function, [a, b]) = as_call::<Distance>(expr)? else { return None };
    Some((function, [a, b]))
}

pub(super) fn is_distance(expr: &Expr) -> bool {
    as_distance_call(expr).is_some() || as_difference_norm(expr).is_some()
}

fn conditions_of(join: &Join) -> Vec<Expr> {
    let test = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let keys = join.on.iter().map(|(a, b)| binary_expr(a.clone(), test, b.clone()));
    keys.chain(join.filter.iter().flat_map(split_conjunction).cloned()).collect()
}

/// What a join that is not inner asks, and the input that it keeps: 0 for the left.
pub(super) fn kept_by(join: &Join) -> Option<(MatchKind, usize)> {
    use JoinType::*;
    let kind = match join.join_type {
        Inner | Full => return None,
        Left | Right => MatchKind::Outer,
        LeftSemi | RightSemi => MatchKind::Semi,
        LeftAnti | RightAnti => MatchKind::Anti,
        LeftMark | RightMark => MatchKind::Mark,
    };
    Some((kind, usize::from(matches!(join.join_type, Right | RightSemi | RightAnti | RightMark))))
}

impl Pairing {
    /// The pairs of the first distance that `probes`, over `plan`, are computed from.
    fn of(plan: &LogicalPlan, probes: &[Expr]) -> Result<Recognition<Self>> {
        let flat = Flat::of(plan)?;
        let probes = probes.iter().map(|it| flat.inline(it.clone())).collect::<Result<Vec<_>>>()?;
        Self::of_flat(&flat, &probes)
    }

    /// As [`Self::of`], with `probes` over the base of `flat`.
    pub fn of_flat(flat: &Flat<'_>, probes: &[Expr]) -> Result<Recognition<Self>> {
        let mut filters = Vec::from_iter(flat.filters.iter().flat_map(split_conjunction).cloned());
        let calls = distances(probes);
        let found = match flat.base {
            LogicalPlan::Join(join) if let Some(pairs) = Self::across(join, probes) => {
                match join.join_type {
                    JoinType::Inner => Match(pairs),
                    _ => NearMiss("the vectors come from the two sides of an outer join"),
                }
            }
            _ if let Some((function, [a, b])) =
                calls.iter().find(|(_, both)| !both.iter().all(|it| it.any_column_refs())) =>
            {
                let vectors = if a.any_column_refs() { [*a, *b] } else { [*b, *a] };
                let mut pairs = Self::new(
                    function,
                    [flat.base.clone(), one_row()?],
                    vectors,
                    flat.base.schema(),
                );
                let plain = Vec::from_iter(filters.extract_if(.., |it| {
                    !any_part(it, |part| pairs.is_own_call(part) || pairs.is_own_norm(part))
                }));
                pairs.sides[0] =
                    plain.into_iter().try_fold(flat.base.clone(), |rows, it| rows.filter([it]))?;
                Match(Self { is_single: true, ..pairs })
            }
            LogicalPlan::Join(join) => Self::below(join, probes, &filters)?,
            other if let Some(with) = With::of(other) => {
                Self::of(&with.body, probes)?.map(|mut pairs| {
                    pairs.spools.push(with.clone());
                    pairs
                })
            }
            _ => Unrelated,
        };
        let Match(mut pairs) = found else { return Ok(found) };
        let lifted = |exprs: Vec<Expr>| {
            exprs.into_iter().map(|it| pairs.inline(it)).collect::<Result<Vec<_>>>()
        };
        let (mut filters, columns) = (lifted(filters)?, lifted(flat.columns.clone())?);
        // This is what is left of the test by which a LEFT JOIN is an anti join.
        filters.retain(|it| !matches!(it, Expr::IsNull(value) if value.as_literal().is_some_and(ScalarValue::is_null)));
        pairs.conditions.extend(filters);
        Ok(Match(Self { schema: Arc::new(flat.schema.clone()), columns, ..pairs }))
    }

    /// The pairs that `join` itself forms, if a distance in `probes` has a vector from each of its inputs.
    pub fn across(join: &Join, probes: &[Expr]) -> Option<Self> {
        let suits = |(_, [a, b]): &(_, [&Expr; 2])| is_of(a, &join.left) && is_of(b, &join.right);
        let mut ways = distances(probes)
            .into_iter()
            .flat_map(|(it, [a, b])| [(it.clone(), [a, b]), (it, [b, a])]);
        let (function, vectors) = ways.find(suits)?;
        let sides = [&join.left, &join.right].map(|side| LogicalPlan::clone(side));
        Some(Self {
            conditions: conditions_of(join),
            ..Self::new(&function, sides, vectors, &join.schema)
        })
    }

    fn new(
        (function, is_implied): &Metered,
        sides: [LogicalPlan; 2],
        vectors: [&Expr; 2],
        schema: &DFSchemaRef,
    ) -> Self {
        Self {
            function: function.clone(),
            is_implied: *is_implied,
            sides,
            vectors: vectors.map(Expr::clone),
            is_single: false,
            conditions: Vec::new(),
            lookups: Vec::new(),
            spools: Vec::new(),
            is_eager: false,
            joins: 0,
            schema: schema.clone(),
            columns: as_exprs(&schema.columns()),
        }
    }

    /// Whether `expr` is its distance. Each has the same bits with its arguments either way round.
    pub fn is_own_call(&self, expr: &Expr) -> bool {
        let [x, y] = &self.vectors;
        matches!(as_call::<Distance>(expr), Some((function, [a, b]))
            if function.metric == self.function.metric && ([a, b] == [x, y] || [a, b] == [y, x]))
    }

    /// Whether `expr` is its distance but for rounding.
    pub fn is_own_norm(&self, expr: &Expr) -> bool {
        let [x, y] = &self.vectors;
        self.is_implied && as_difference_norm(expr).is_some_and(|it| it == [x, y] || it == [y, x])
    }

    /// `expr`, which is over the plan, in its own terms.
    pub fn inline(&self, expr: Expr) -> Result<Expr> {
        let (columns, base) = (self.columns.clone(), &self.sides[0]);
        Flat { schema: &self.schema, columns, filters: Vec::new(), base }.inline(expr)
    }

    /// Looks for the pairs in an input of `join`, which has `filters` above it.
    fn below(join: &Join, probes: &[Expr], filters: &[Expr]) -> Result<Recognition<Self>> {
        let mut outcome = Unrelated;
        for (own, [input, other]) in
            [[&join.left, &join.right], [&join.right, &join.left]].into_iter().enumerate()
        {
            let mut parts = Vec::new();
            for probe in probes {
                probe.apply(|part| {
                    let is_traced = (is_distance(part) || matches!(part, Expr::Column(_)))
                        && is_of(part, input);
                    parts.extend(is_traced.then(|| part.clone()));
                    Ok(if is_traced {
                        TreeNodeRecursion::Jump
                    } else {
                        TreeNodeRecursion::Continue
                    })
                })?;
            }
            match if parts.is_empty() { Unrelated } else { Self::of(input, &parts)? } {
                Match(pairs) => {
                    return Ok(pairs
                        .joined(join, own, other, filters)?
                        .map_or(NearMiss(OTHER_JOIN), Match));
                }
                NearMiss(reason) => outcome = NearMiss(reason),
                Unrelated => {}
            }
        }
        Ok(outcome)
    }

    /// These pairs, which are the input `own` of `join`, after that join with `other`.
    fn joined(
        mut self,
        join: &Join,
        own: usize,
        other: &LogicalPlan,
        filters: &[Expr],
    ) -> Result<Option<Self>> {
        self.joins += 1;
        let kind = match kept_by(join) {
            Some((kind, kept)) if kept == own && !join.null_aware => Some(kind),
            None if join.join_type == JoinType::Inner => None,
            _ => return Ok(None),
        };
        let written = conditions_of(join);
        let is_taken =
            |column: &Column| self.sides.iter().any(|side| side.schema().has_column(column));
        if written.iter().any(varies_between_calls) || other.columns().iter().any(is_taken) {
            return Ok(None);
        }
        let conditions =
            written.iter().map(|it| self.inline(it.clone())).collect::<Result<Vec<_>>>()?;
        let stays_on = |side: usize, condition: &Expr| {
            let is_visible =
                |it: &&Column| holds(self.sides[side].schema(), it) || holds(other.schema(), it);
            condition.column_refs().iter().all(is_visible)
        };
        let staying = |side: usize| conditions.iter().filter(|it| stays_on(side, it)).count();
        let side = usize::from(!self.is_single && staying(1) > staying(0));
        let (near, far): (Vec<_>, Vec<_>) =
            conditions.iter().cloned().partition(|it| stays_on(side, it));

        // What each column that the join adds is, in the order of its schema.
        let is_added = |column: &Column| !holds(&self.schema, column);
        let added = Vec::from_iter(join.schema.columns().into_iter().filter(is_added));
        let mark = Column::from_name(format!("mark of join {} above the pairs", self.joins));
        let mut meanings = if kind == Some(MatchKind::Mark) {
            vec![mark.clone().into()]
        } else {
            as_exprs(&added)
        };
        if kind.is_none() || far.is_empty() {
            let Ok(joined) = join_side(&self.sides[side], kind, other, near, &mark) else {
                return Ok(None);
            };
            self.sides[side] = joined;
            self.is_eager |= !self.conditions.is_empty();
            self.conditions.extend(far);
        } else {
            // A key that has a match is not NULL.
            let lacks_match = |filter: &Expr| {
                let is_key = |key: &Expr| join.on.iter().any(|(a, b)| [b, a][own] == key);
                matches!(filter, Expr::IsNull(key) if is_key(key) && join.null_equality == NullEquality::NullEqualsNothing)
            };
            match kind {
                Some(MatchKind::Mark) => {}
                Some(MatchKind::Semi) => self.conditions.push(mark.clone().into()),
                Some(MatchKind::Outer) if !filters.iter().any(lacks_match) => return Ok(None),
                _ => {
                    self.conditions.push(!Expr::from(mark.clone()));
                    let null = |it| {
                        Ok(lit(ScalarValue::try_from(
                            join.schema.field_from_column(it)?.data_type(),
                        )?))
                    };
                    meanings = added.iter().map(null).collect::<Result<_>>()?;
                }
            }
            self.add_lookup(other, conditions, join.on.len(), join.null_equality, mark)?;
        }
        let meaning = |column: Column| match added.iter().position(|it| *it == column) {
            Some(at) => Ok(meanings[at].clone()),
            None => self.inline(column.into()),
        };
        let columns = join.schema.columns().into_iter().map(meaning).collect::<Result<_>>()?;
        Ok(Some(Self { schema: join.schema.clone(), columns, ..self }))
    }

    /// The first `keys` of `conditions` equate a value of the pair with one of `rows`.
    fn add_lookup(
        &mut self,
        rows: &LogicalPlan,
        conditions: Vec<Expr>,
        keys: usize,
        nulls: NullEquality,
        mark: Column,
    ) -> Result<()> {
        // Several lookups may read one table.
        let names = (0..rows.schema().fields().len())
            .map(|at| Column::from_name(format!("value {at} for {mark}")));
        let names = Vec::from_iter(names);
        let renamed = Flat { columns: as_exprs(&names), ..Flat::bare(rows) };
        let input = rows.clone().rename(&names)?;
        let mut conditions =
            conditions.into_iter().map(|it| renamed.inline(it)).collect::<Result<Vec<_>>>()?;
        let filter = conjunction(conditions.split_off(keys));
        let sides = |condition: Expr| match condition {
            Expr::BinaryExpr(it) if is_of(&it.left, &input) => (*it.right, *it.left),
            Expr::BinaryExpr(it) => (*it.left, *it.right),
            other => (other, lit(true)),
        };
        let (keys, own_keys) =
            conditions.into_iter().chain((keys == 0).then(|| lit(true))).map(sides).unzip();
        let null_equals_null = nulls == NullEquality::NullEqualsNull;
        self.lookups.push((
            Lookup { keys, own_keys, null_equals_null, filter, first_column: 0 },
            input,
            mark,
        ));
        Ok(())
    }
}

const OTHER_JOIN: &str =
    "a join above the pairs is neither inner nor a test for a match, and reads both of their sides";

/// The optimiser has run, so the join's keys are picked out here.
fn join_side(
    side: &LogicalPlan,
    kind: Option<MatchKind>,
    other: &LogicalPlan,
    conditions: Vec<Expr>,
    mark: &Column,
) -> Result<LogicalPlan> {
    let mut rest = Vec::from_iter(conditions.into_iter().flat_map(split_conjunction_owned));
    let inputs = [side, other];
    let has = |test| rest.iter().any(|it| as_key(it, test, inputs).is_some());
    let (test, nulls) = match has(Operator::Eq) {
        true => (Operator::Eq, NullEquality::NullEqualsNothing),
        false => (Operator::IsNotDistinctFrom, NullEquality::NullEqualsNull),
    };
    let on =
        Vec::from_iter(rest.iter().filter_map(|it| as_key(it, test, inputs)).map(|[a, b]| (a, b)));
    rest.retain(|it| as_key(it, test, inputs).is_none());
    let join_type = match kind {
        None => JoinType::Inner,
        Some(MatchKind::Outer) => JoinType::Left,
        Some(MatchKind::Semi) => JoinType::LeftSemi,
        Some(MatchKind::Anti) => JoinType::LeftAnti,
        Some(MatchKind::Mark) => JoinType::LeftMark,
    };
    let filter = conjunction(rest).or((on.is_empty() && kind.is_some()).then(|| lit(true)));
    let [left, right] = inputs.map(|it| Arc::new(it.clone()));
    let join = Join::try_new(left, right, on, filter, join_type, JoinConstraint::On, nulls, false)?;
    join.schema.check_names()?;
    match kind {
        Some(MatchKind::Mark) => {
            LogicalPlan::Join(join).rename(&[side.columns(), vec![mark.clone()]].concat())
        }
        _ => Ok(LogicalPlan::Join(join)),
    }
}
