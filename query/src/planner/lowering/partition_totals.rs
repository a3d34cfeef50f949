//! Recognises a window whose aggregates are of numbers, and over whole partitions.

use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFrameUnits, expr_vec_fmt};
use datafusion::physical_plan::ExecutionPlan;

use super::inspect::{as_window_aggregate, is_exact_key, is_ordered, varies_between_calls};
use super::node::{Slots, logical_node};
use super::planned_input::over_inputs;
use crate::operators::{Fallback, OperatorExec, PartitionTotalsSpec};
use crate::planner::compiler::Compiler;

/// Each has a small state, and ignores the order of its rows.
const AGGREGATES: &[&str] =
    &["count", "sum", "avg", "min", "max", "var", "var_pop", "stddev", "stddev_pop"];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct PartitionTotals {
    input: LogicalPlan,
    keys: Vec<Expr>,
    aggregates: Vec<Expr>,
    schema: DFSchemaRef,
    /// The plan that it replaces, over a stand-in for its input.
    pub plain: LogicalPlan,
}

logical_node!(PartitionTotals);

pub(super) fn recognise(plan: &LogicalPlan) -> Result<Option<PartitionTotals>> {
    let LogicalPlan::Window(window) = plan else { return Ok(None) };
    let (input, columns) = (&*window.input, window.input.schema());
    let total = |expr: &Expr| {
        let (
            aggregate,
            WindowFunctionParams { args, partition_by, order_by, window_frame, distinct, .. },
        ) = as_window_aggregate(expr)?;
        let is_whole = window_frame.start_bound.is_unbounded()
            && window_frame.end_bound.is_unbounded()
            && window_frame.units == WindowFrameUnits::Rows
            && order_by.is_empty();
        let is_simple = matches!(&aggregate, Expr::AggregateFunction(it) if AGGREGATES.contains(&it.func.name()))
            && args.iter().all(|it| it.get_type(columns).is_ok_and(|it| it.is_primitive()))
            && !distinct;
        (is_whole && is_simple && !varies_between_calls(expr)).then_some((aggregate, partition_by))
    };
    let found = window.window_expr.iter().map(total).collect::<Option<_>>();
    let (aggregates, mut keys): (Vec<_>, Vec<_>) = found.unwrap_or_default();
    keys.dedup();
    let Ok([keys]) = <[_; 1]>::try_from(keys) else { return Ok(None) };
    // Vectors that only pass through are better left to a program, which moves references.
    let has_lists = columns.fields().iter().any(|it| it.data_type().is_nested());
    if keys.is_empty()
        || !keys.iter().all(|it| is_exact_key(it, columns))
        || has_lists
        || is_ordered(input)
    {
        return Ok(None);
    }
    let (plain, schema) = (over_inputs(plan, &[input])?, window.schema.clone());
    Ok(Some(PartitionTotals { input: input.clone(), keys, aggregates, schema, plain }))
}

impl PartitionTotals {
    fn children(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn slots(&mut self) -> Slots<'_> {
        (vec![&mut self.input], self.keys.iter_mut().chain(&mut self.aggregates).collect())
    }

    fn description(&self) -> String {
        format!("by=[{}], totals=[{}]", expr_vec_fmt!(self.keys), expr_vec_fmt!(self.aggregates))
    }

    pub fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
        fallback: Fallback,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = self.input.schema();
        let aggregates = self.aggregates.iter().map(|it| compiler.aggregate(it, columns));
        let (keys, aggregates) =
            (compiler.bind_all(&self.keys, columns)?, aggregates.collect::<Result<_>>()?);
        let spec = PartitionTotalsSpec { keys, aggregates, fallback };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}
