//! The two ways to ask for the first rows: ORDER BY with LIMIT, and a bound on `row_number`.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, Sort, SortExpr, Window};

use crate::lowering::inspect::is_window_call_to;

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
