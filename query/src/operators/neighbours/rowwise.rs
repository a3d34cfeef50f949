//! Aggregates that no kernel computes, fed with joined rows as the plain plan would feed them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::concat;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::rows::Rows;
use crate::exprs::{Attached, AttachedExpr, CHUNK_ROWS, Reads};
use crate::operators::inputs::pieces;

const GROUPS_PER_TASK: usize = 1024;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Rowwise {
    pub reads: Reads,
    pub aggregate: Attached<Arc<AggregateFunctionExpr>>,
    pub arguments: Vec<AttachedExpr>,
    pub filter: Option<AttachedExpr>,
}

impl Rowwise {
    /// Runs on the current rayon pool. The graph has at least one group.
    pub(super) fn evaluate(&self, graph: &Graph) -> Result<ArrayRef> {
        let tasks = Vec::from_iter(pieces(graph.grouped.offsets.len() - 1, GROUPS_PER_TASK));
        let parts = tasks
            .into_par_iter()
            .map(|(first, len)| self.evaluate_groups(graph, first..first + len));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }

    fn evaluate_groups(&self, graph: &Graph, groups: Range<usize>) -> Result<ArrayRef> {
        let offsets = &graph.grouped.offsets[groups.start..=groups.end];
        let mut group_of_each_row = offsets
            .windows(2)
            .enumerate()
            .flat_map(|(group, rows)| (rows[0]..rows[1]).map(move |_| group));
        let mut accumulator = self.accumulator()?;
        for (start, len) in pieces((offsets[groups.len()] - offsets[0]) as usize, CHUNK_ROWS) {
            let start = offsets[0] as usize + start;
            let rows = Rows::Joined(&graph.grouped.matches, start..start + len);
            let batch = self.reads.gather(len, |position| graph.tables.column(position, &rows))?;
            let evaluate = |expr: &AttachedExpr| expr.evaluate(&batch)?.into_array(len);
            let arguments = self.arguments.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
            let filter = self.filter.as_ref().map(evaluate).transpose()?;
            let row_groups = Vec::from_iter(group_of_each_row.by_ref().take(len));
            // Accumulators expect to be told of no group that they have not been shown.
            let groups_so_far = row_groups[len - 1] + 1;
            accumulator.update_batch(
                &arguments,
                &row_groups,
                filter.as_ref().map(AsArray::as_boolean),
                groups_so_far,
            )?;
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
