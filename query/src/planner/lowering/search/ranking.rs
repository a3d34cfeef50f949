//! The two ways to ask for the first rows: ORDER BY with LIMIT, and a bound on `row_number`.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, Sort, SortExpr, Window};

use crate::planner::lowering::inspect::is_window_call_to;

#[derive(Clone)]
pub(super) struct Ranking<'a> {
    step: &'a LogicalPlan,
    pub input: &'a LogicalPlan,
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
}

impl<'a> Ranking<'a> {
    pub fn of(step: &'a LogicalPlan) -> Option<Self> {
        let (input, partition, order) = match step {
            LogicalPlan::Sort(sort) => (&sort.input, Vec::new(), sort.expr.clone()),
            LogicalPlan::Window(window) => {
                let WindowFunction { params, .. } = window_call(window)?;
                (&window.input, params.partition_by, params.order_by)
            }
            _ => return None,
        };
        (!order.is_empty()).then_some(Self { step, input, partition, order })
    }

    pub fn keys(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.partition.iter_mut().chain(self.order.iter_mut().map(|key| &mut key.expr))
    }

    /// The row number that a window adds.
    pub fn own_column(&self) -> Option<Column> {
        self.step.schema().columns().into_iter().nth(self.input.schema().fields().len())
    }

    /// How many rows of each partition can pass the `filters` above, or why that is not known.
    pub fn count(&self, filters: &[Expr]) -> Result<usize, &'static str> {
        let window = match self.step {
            LogicalPlan::Window(window) => window,
            LogicalPlan::Sort(Sort { fetch: Some(fetch), .. }) => return Ok(*fetch),
            _ => return Err("ORDER BY a distance has no LIMIT"),
        };
        let is_row_number = |call: WindowFunction| is_window_call_to::<RowNumber>(&call);
        if window.window_expr.len() > 1 || !window_call(window).is_some_and(is_row_number) {
            return Err("the window over a distance is not for row_number() alone");
        }
        let bounds = filters
            .iter()
            .flat_map(split_conjunction)
            .filter_map(|condition| upper_bound(condition, &self.own_column()?));
        bounds.min().ok_or("no filter bounds the row number by a constant")
    }

    /// `filters` without the bounds on the row number that the first `k` rows meet anyway.
    pub fn not_implied(&self, filters: Vec<Expr>, k: usize) -> Vec<Expr> {
        let is_implied = |condition: &Expr| {
            !matches!(condition, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }))
                && self
                    .own_column()
                    .and_then(|it| upper_bound(condition, &it))
                    .is_some_and(|it| it >= k)
        };
        let rest = |filter| {
            conjunction(split_conjunction_owned(filter).into_iter().filter(|it| !is_implied(it)))
        };
        filters.into_iter().filter_map(rest).collect()
    }
}

fn window_call(window: &Window) -> Option<WindowFunction> {
    match window.window_expr.first()?.clone().unalias_nested().data {
        Expr::WindowFunction(call) => Some(*call),
        _ => None,
    }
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
