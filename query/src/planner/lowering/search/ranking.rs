//! The ways to ask for the first rows: ORDER BY with LIMIT, a bound on `row_number` or a rank, and
//! the aggregates that pick rows. DataFusion has turned DISTINCT ON into `first_value` by now.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_aggregate::first_last::FirstValue;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, LogicalPlan, Operator, Sort, SortExpr, Window,
};

use crate::functions::aggregates::ArgExtreme;
use crate::operators::search::Counting;
use crate::planner::lowering::inspect::{is_call_to, is_window_call_to};

/// A step's result depends only on the first `k` rows of each partition of its input.
#[derive(Clone, PartialEq)]
pub(crate) struct Ranking {
    pub partition: Vec<Expr>,
    /// It is never empty, and does not start with a key of the partition.
    pub order: Vec<SortExpr>,
    pub k: usize,
    /// How the rows are counted up to k.
    pub counting: Counting,
    /// What each call of an aggregate gives of the rows that it picks.
    pub picked: Vec<(Expr, Pick)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pick {
    /// `min` and `max`.
    Key,
    /// `arg_min` and `arg_max`, which skip a row whose key or value is NULL.
    Value,
    /// Those two with a count.
    Values,
    /// `first_value`.
    Any,
}

impl Ranking {
    /// For a sort, a window or an aggregate with `filters` above it, or why any row may matter.
    /// `inline` spells an expression over its input in the one way that all are compared in.
    pub fn of(
        step: &LogicalPlan,
        filters: &[Expr],
        inline: &dyn Fn(&Expr) -> Option<Expr>,
    ) -> Result<Self, &'static str> {
        let spelled = |ranking: Self| ranking.map(inline).ok_or("its keys could not be analysed");
        match step {
            LogicalPlan::Sort(Sort { expr, fetch: Some(fetch), .. }) => {
                spelled(Self::new(&[], expr, *fetch))
            }
            LogicalPlan::Window(window) => spelled(Self::of_window(window, filters)?),
            LogicalPlan::Aggregate(Aggregate { group_expr, aggr_expr, .. }) => {
                let each = aggr_expr.iter().map(|call| spelled(Self::of_call(group_expr, call)?));
                let all: Vec<Self> = each.collect::<Result<_, _>>()?;
                let all = all.into_iter().map(Ok).reduce(|a, b| match (a?, b?) {
                    (a, b) if a.order != b.order => Err("the aggregates pick different rows"),
                    (a, b) => {
                        Ok(Self { k: a.k.max(b.k), picked: [a.picked, b.picked].concat(), ..a })
                    }
                });
                all.unwrap_or(Err("the grouping has no aggregate"))
            }
            _ => Err("ORDER BY a distance has no LIMIT"),
        }
    }

    fn new(partition: &[Expr], order: &[SortExpr], k: usize) -> Self {
        let (partition, order) = (partition.to_vec(), order.to_vec());
        Self { partition, order, k, counting: Counting::RowNumber, picked: Vec::new() }
    }

    fn of_window(window: &Window, filters: &[Expr]) -> Result<Self, &'static str> {
        let counting = |call: &WindowFunction| match call.fun.name() {
            _ if is_window_call_to::<RowNumber>(call) => Some(Counting::RowNumber),
            "rank" if is_window_call_to::<Rank>(call) => Some(Counting::Rank),
            "dense_rank" if is_window_call_to::<Rank>(call) => Some(Counting::DenseRank),
            _ => None,
        };
        let (call, counting) = match &Vec::from_iter(window.window_expr.iter().map(unaliased))[..] {
            [Expr::WindowFunction(call)] if let Some(it) = counting(call) => (call.clone(), it),
            _ => return Err("the window over a distance is not for row_number() or a rank alone"),
        };
        let number = Column::from(window.schema.qualified_field(window.schema.fields().len() - 1));
        let bounds =
            filters.iter().flat_map(split_conjunction).filter_map(|it| upper_bound(it, &number));
        let k = bounds.min().ok_or("no filter bounds the row number by a constant")?;
        Ok(Self { counting, ..Self::new(&call.params.partition_by, &call.params.order_by, k) })
    }

    fn of_call(groups: &[Expr], call: &Expr) -> Result<Self, &'static str> {
        const READS_ALL: &str =
            "an aggregate other than min, max, arg_min, arg_max and first_value reads every row";
        let call = unaliased(call);
        let Expr::AggregateFunction(own) = &call else { return Err(READS_ALL) };
        if own.params.filter.is_some() || own.params.distinct {
            return Err("an aggregate has FILTER or DISTINCT");
        }
        let by =
            |key: &Expr, is_max: bool, k| Self::new(groups, &[key.clone().sort(!is_max, false)], k);
        let (ranking, pick) =
            match (&own.params.args[..], own.func.inner().downcast_ref::<ArgExtreme>()) {
                ([key], _) if is_call_to::<Min>(&call) || is_call_to::<Max>(&call) => {
                    (by(key, is_call_to::<Max>(&call), 1), Pick::Key)
                }
                ([_, key, count @ ..], Some(extreme)) => {
                    let k = match count.first().map(Expr::as_literal) {
                        None => 1,
                        Some(Some(&ScalarValue::Int64(Some(k @ 1..)))) => k as usize,
                        Some(_) => return Err("the count of arg_min or arg_max is no constant"),
                    };
                    (
                        by(key, extreme.is_max, k),
                        if count.is_empty() { Pick::Value } else { Pick::Values },
                    )
                }
                ([_], _)
                    if is_call_to::<FirstValue>(&call)
                        && own.params.null_treatment != Some(NullTreatment::IgnoreNulls) =>
                {
                    (Self::new(groups, &own.params.order_by, 1), Pick::Any)
                }
                _ => return Err(READS_ALL),
            };
        Ok(Self { picked: vec![(own.params.args[0].clone(), pick)], ..ranking })
    }

    /// With each expression changed. `None` if that fails, or no key is left to order by.
    pub fn map(mut self, change: &dyn Fn(&Expr) -> Option<Expr>) -> Option<Self> {
        let lists = self.partition.iter_mut().chain(self.picked.iter_mut().map(|it| &mut it.0));
        for expr in lists.chain(self.order.iter_mut().map(|key| &mut key.expr)) {
            *expr = change(expr)?;
        }
        self.order.retain(|key| !self.partition.contains(&key.expr));
        (!self.order.is_empty()).then_some(self)
    }

    /// Rows in which one of these is NULL may not count.
    pub fn required(&self) -> impl Iterator<Item = &Expr> {
        let skips = |(value, pick): &&(Expr, Pick)| {
            matches!(pick, Pick::Value | Pick::Values) && *value != self.order[0].expr
        };
        self.picked.iter().filter(skips).map(|(value, _)| value)
    }

    /// Whether the calls of an aggregate all pick the same one row, whatever is NULL.
    pub fn is_one_row(&self) -> bool {
        self.picked.iter().all(|(_, pick)| *pick != Pick::Values)
            && (self.required().next().is_none() || self.picked.len() == 1)
    }

    /// `filters` without the bounds on `number` that the first rows meet anyway.
    pub fn not_implied(&self, filters: Vec<Expr>, number: &Column) -> Vec<Expr> {
        let is_implied = |condition: &Expr| {
            let is_equality =
                matches!(condition, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }));
            (!is_equality || self.k == 1 && upper_bound(condition, number) == Some(1))
                && upper_bound(condition, number).is_some_and(|it| it >= self.k)
        };
        let rest = |filter| {
            conjunction(split_conjunction_owned(filter).into_iter().filter(|it| !is_implied(it)))
        };
        filters.into_iter().filter_map(rest).collect()
    }
}

pub(super) fn unaliased(expr: &Expr) -> Expr {
    expr.clone().unalias_nested().data
}

fn upper_bound(condition: &Expr, number: &Column) -> Option<usize> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let (mut operand, op, bound) = match (left.as_literal(), right.as_literal()) {
        (_, Some(bound)) => (left, *op, bound),
        (bound, None) => (right, op.swap()?, bound?),
    };
    // Casts that round could let larger numbers pass.
    while let Expr::Cast(cast) = &**operand
        && let DataType::Int64 | DataType::Float64 | DataType::Decimal128(_, 0..) =
            cast.field.data_type()
    {
        operand = &cast.expr;
    }
    let ScalarValue::Float64(Some(bound)) = bound.cast_to(&DataType::Float64).ok()? else {
        return None;
    };
    let most = match op {
        Operator::Eq if bound.fract() != 0.0 => 0.0,
        Operator::LtEq | Operator::Eq => bound.floor(),
        Operator::Lt => bound.ceil() - 1.0,
        _ => return None,
    };
    (operand.try_as_col() == Some(number) && !most.is_nan()).then_some(most as usize)
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{cast, col, lit};

    use super::*;

    #[test]
    fn a_bound_is_the_largest_row_number_that_can_pass() {
        let bound = |condition: Expr| upper_bound(&condition, &Column::from_name("n"));
        assert_eq!(bound(col("n").lt_eq(lit(3))), Some(3));
        assert_eq!(bound(lit(3).gt(col("n"))), Some(2));
        assert_eq!(bound(cast(col("n"), DataType::Float64).lt(lit(2.5))), Some(2));
        assert_eq!(bound(cast(col("n"), DataType::Float32).lt(lit(2.5))), None);
        assert_eq!(bound(col("n").gt(lit(3))), None);
        assert_eq!(bound(col("other").lt(lit(3))), None);
    }
}
