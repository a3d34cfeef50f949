//! One of DataFusion's aggregates, over groups that an operator has numbered itself.

use std::sync::Arc;

use compute_bridge::steps;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::common::Result;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use serde::Serialize;

use crate::exprs::{Attached, AttachedExpr, Reads, RowSelection};

/// Its arguments are computed for so many rows at a time, and so stay in the cache.
const STEP_ROWS: usize = 1 << 16;

#[derive(Debug, Serialize)]
pub(crate) struct ScalarAggregate {
    pub reads: Reads,
    pub aggregate: Attached<Arc<AggregateFunctionExpr>>,
    pub arguments: Vec<AttachedExpr>,
    pub filter: Option<AttachedExpr>,
}

impl ScalarAggregate {
    /// Whether it is `count(*)`.
    pub fn counts_rows(&self) -> bool {
        let is_given =
            |it: &AttachedExpr| it.downcast_ref().is_some_and(|it: &Literal| !it.value().is_null());
        self.aggregate.fun().inner().is::<Count>()
            && !self.aggregate.is_distinct()
            && self.filter.is_none()
            && self.arguments.iter().all(is_given)
    }

    /// Its value for each of the `groups`, given that of each of the `rows`.
    pub fn evaluate(&self, rows: &RowSelection, of_row: &[u32], groups: usize) -> Result<ArrayRef> {
        let whole = self.reads.gather(rows.len(), |position| rows.column(position))?;
        let mut accumulator = self.accumulator()?;
        // An accumulator may take a turn for each group at each step.
        for step in steps(rows.len(), STEP_ROWS.max(4 * groups)) {
            let batch = whole.slice(step.start, step.len());
            let evaluate = |expr: &AttachedExpr| expr.evaluate(&batch)?.into_array(step.len());
            let arguments = self.arguments.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
            let filter = self.filter.as_ref().map(evaluate).transpose()?;
            let of_row = Vec::from_iter(of_row[step].iter().map(|&group| group as usize));
            let filter = filter.as_ref().map(AsArray::as_boolean);
            accumulator.update_batch(&arguments, &of_row, filter, groups)?;
        }
        accumulator.evaluate(EmitTo::All)
    }

    fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        if self.aggregate.groups_accumulator_supported() {
            return self.aggregate.create_groups_accumulator();
        }
        let aggregate = self.aggregate.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || aggregate.create_accumulator())))
    }
}
