//! How many bytes a row takes in each operator, as far as a plan can tell.

use core_db::{least_bytes, row_bytes};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;

use crate::operators::Plan;
use crate::operators::exec::OperatorExec;
use crate::operators::inputs::in_memory;
use crate::sources::SegmentScanExec;
use crate::types::guessed_bytes;
use crate::types::width::width;

const SAMPLED_ROWS: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(super) struct Widths {
    /// Of the rows in the batches that the operator makes.
    pub own: usize,
    /// The most that it makes at once of each row of an input.
    pub per_input_row: usize,
    /// By how much its lists and texts are known to exceed the guess.
    excess: usize,
}

impl Widths {
    pub fn of<'a>(operator: &Plan, inputs: impl Iterator<Item = &'a Self>) -> Result<Self> {
        let inherited = inputs.map(|input| input.excess).max().unwrap_or(0);
        let schema = operator.schema();
        let excess = match guessed_bytes(schema.fields()) {
            0 => 0,
            guess => inherited.max(sampled_bytes(operator).saturating_sub(guess)),
        };
        if operator.is::<OperatorExec>() {
            // It sizes its own work, and a kernel is faster the more rows it is given.
            return Ok(Self { own: 0, per_input_row: 0, excess });
        }
        let output = width(schema.fields()).saturating_add(excess);
        let computed = widest_call(operator)?;
        let (own, per_input_row) = if let Some(aggregate) = operator.downcast_ref::<AggregateExec>()
        {
            // It spills its input's rows, but one of those need not make a new group.
            (output.max(width(aggregate.input().schema().fields())), computed)
        } else if let Some(join) = operator.downcast_ref::<HashJoinExec>() {
            let pair = join.filter().map_or(0, |filter| width(filter.schema().fields()));
            (output.max(pair.saturating_add(inherited)).max(computed), computed)
        } else if let Some(join) = operator.downcast_ref::<NestedLoopJoinExec>() {
            let pair = join.filter().map_or(0, |filter| width(filter.schema().fields()));
            let widest = output.max(pair.saturating_add(inherited)).max(computed);
            (widest, widest)
        } else {
            (output, output.max(computed))
        };
        Ok(Self { own, per_input_row, excess })
    }
}

/// What such values really take in a row, where the plan has some at hand.
fn sampled_bytes(operator: &Plan) -> usize {
    if let Some(projection) = operator.downcast_ref::<ProjectionExec>() {
        let constants = projection.expr().iter().filter_map(|it| it.expr.downcast_ref::<Literal>());
        return constants.map(|constant| constant.value().size()).sum();
    }
    if let Some(scan) = operator.downcast_ref::<SegmentScanExec>() {
        let fixed = least_bytes(&DataType::Struct(operator.schema().fields().clone()));
        return scan.size().row_bytes.saturating_sub(fixed);
    }
    let sample = in_memory(operator.as_ref()).and_then(|table| {
        let first = table.partitions().iter().flatten().find(|batch| batch.num_rows() > 0)?;
        let sample = first.slice(0, first.num_rows().min(SAMPLED_ROWS));
        table.projection().as_ref().map_or(Some(sample.clone()), |it| sample.project(it).ok())
    });
    sample.map_or(0, |sample| {
        let fixed = least_bytes(&DataType::Struct(sample.schema_ref().fields().clone()));
        (row_bytes(&sample) / sample.num_rows()).saturating_sub(fixed)
    })
}

/// The widest result of any function that `operator` calls, though it may not hand that on.
fn widest_call(operator: &Plan) -> Result<usize> {
    let mut widest = 0;
    operator.apply_expressions(&mut |root| {
        root.apply(|part| {
            if let Some(call) = part.downcast_ref::<ScalarFunctionExpr>() {
                widest = widest.max(least_bytes(call.return_type()));
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(widest)
}
