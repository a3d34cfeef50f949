//! One of DataFusion's aggregates, over groups that an operator has numbered itself.

use std::ops::Range;
use std::sync::Arc;

use compute_bridge::steps;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::common::Result;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use rayon::prelude::*;
use serde::Serialize;

use super::concat::column_of;
use crate::exprs::{Attached, AttachedExpr, CHUNK_ROWS, Reads, RowSelection};

/// Its arguments are computed for so many rows at a time, and so stay in the cache.
const STEP_ROWS: usize = 1 << 16;
const MOST_SHARES: usize = 64;
/// Each share of the rows has a state for every group, and at least this many rows for each of those.
const ROWS_PER_STATE: usize = 2;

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

    /// Its value for each of the `groups`, given that of each of the `rows`. Runs on the current rayon pool.
    pub fn evaluate(&self, rows: &RowSelection, of_row: &[u32], groups: usize) -> Result<ArrayRef> {
        let whole = self.reads.gather(rows.len(), |position| rows.column(position))?;
        // The shares do not depend on the threads, so that the bits of a sum never vary.
        let share_rows = (rows.len() / MOST_SHARES).max(STEP_ROWS).max(ROWS_PER_STATE * groups);
        if rows.len() < 2 * share_rows {
            return self.accumulate(&whole, of_row, groups)?.evaluate(EmitTo::All);
        }
        let state = |share: Range<usize>| {
            self.accumulate(&whole.slice(share.start, share.len()), &of_row[share], groups)?
                .state(EmitTo::All)
        };
        let shares = Vec::from_iter(steps(rows.len(), share_rows));
        let states: Vec<_> = shares.into_par_iter().map(state).collect::<Result<_>>()?;
        let merge = |band: Range<usize>| {
            let (mut accumulator, all) = (self.accumulator()?, Vec::from_iter(0..band.len()));
            for state in &states {
                let own = Vec::from_iter(state.iter().map(|it| it.slice(band.start, band.len())));
                accumulator.merge_batch(&own, &all, band.len())?;
            }
            accumulator.evaluate(EmitTo::All)
        };
        let bands = Vec::from_iter(steps(groups, CHUNK_ROWS));
        column_of(&bands.into_par_iter().map(merge).collect::<Result<Vec<_>>>()?)
    }

    fn accumulate(
        &self,
        rows: &RecordBatch,
        of_row: &[u32],
        groups: usize,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let mut accumulator = self.accumulator()?;
        // An accumulator may take a turn for each group at each step.
        for step in steps(of_row.len(), STEP_ROWS.max(4 * groups)) {
            let batch = rows.slice(step.start, step.len());
            let evaluate = |expr: &AttachedExpr| expr.evaluate(&batch)?.into_array(step.len());
            let arguments = self.arguments.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
            let filter = self.filter.as_ref().map(evaluate).transpose()?;
            let of_row = Vec::from_iter(of_row[step].iter().map(|&group| group as usize));
            let filter = filter.as_ref().map(AsArray::as_boolean);
            accumulator.update_batch(&arguments, &of_row, filter, groups)?;
        }
        Ok(accumulator)
    }

    fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        if self.aggregate.groups_accumulator_supported() {
            return self.aggregate.create_groups_accumulator();
        }
        let aggregate = self.aggregate.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || aggregate.create_accumulator())))
    }
}
