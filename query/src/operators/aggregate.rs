//! One of DataFusion's aggregates, over groups that an operator has numbered itself.

use std::ops::Range;
use std::sync::Arc;

use compute_bridge::steps;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::concat;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use rayon::prelude::*;
use serde::Serialize;

use super::concat::column_of;
use crate::exprs::{Attached, AttachedExpr, CHUNK_ROWS, Reads};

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

    /// Its value for each of the `groups`, given that of each row of the `parts`. Runs on the current rayon pool.
    pub fn evaluate(
        &self,
        parts: &[RecordBatch],
        (of_row, groups): (&[u32], usize),
        memory: &MemoryReservation,
    ) -> Result<ArrayRef> {
        // The shares do not depend on the threads, so that the bits of a sum never vary.
        let share_rows = (of_row.len() / MOST_SHARES).max(STEP_ROWS).max(ROWS_PER_STATE * groups);
        if of_row.len() < 2 * share_rows {
            return self.accumulate(parts, 0..of_row.len(), of_row, groups)?.evaluate(EmitTo::All);
        }
        let held = memory.new_empty();
        let state = |share| {
            let mut accumulator = self.accumulate(parts, share, of_row, groups)?;
            held.try_grow(accumulator.size())?;
            accumulator.state(EmitTo::All)
        };
        let shares = Vec::from_iter(steps(of_row.len(), share_rows));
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

    /// Over a `share` of the rows.
    fn accumulate(
        &self,
        parts: &[RecordBatch],
        share: Range<usize>,
        of_row: &[u32],
        groups: usize,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let mut accumulator = self.accumulator()?;
        // An accumulator may take a turn for each group at each step.
        let step_rows = STEP_ROWS.max(4 * groups);
        for first in share.clone().step_by(step_rows) {
            let step = first..share.end.min(first + step_rows);
            let batch =
                self.reads.gather(step.len(), |position| rows_of(parts, position, &step))?;
            let evaluate = |expr: &AttachedExpr| expr.evaluate(&batch)?.into_array(step.len());
            let arguments = self.arguments.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
            let filter = self.filter.as_ref().map(evaluate).transpose()?;
            let of_row = Vec::from_iter(of_row[step].iter().map(|&group| group as usize));
            // Without a filter or a NULL, an accumulator takes it that each group so far has had a value.
            let all = (first == share.start)
                .then(|| BooleanArray::from(BooleanBuffer::new_set(of_row.len())));
            let filter = filter.as_ref().map(AsArray::as_boolean).or(all.as_ref());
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

/// Some `rows` of one column of `parts`. Only those that span parts are copied.
fn rows_of(parts: &[RecordBatch], column: usize, rows: &Range<usize>) -> Result<ArrayRef> {
    let (mut slices, mut start) = (Vec::new(), 0);
    for part in parts {
        let own = rows.start.max(start)..rows.end.min(start + part.num_rows());
        slices.extend(
            (!own.is_empty()).then(|| part.column(column).slice(own.start - start, own.len())),
        );
        start += part.num_rows();
    }
    Ok(concat(&Vec::from_iter(slices.iter().map(AsRef::as_ref)))?)
}
