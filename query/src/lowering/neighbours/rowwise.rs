//! Aggregates that no kernel computes, fed with joined rows as the plain plan would feed them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::concat;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, Expr, GroupsAccumulator};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use rayon::prelude::*;

use super::graph::Graph;
use super::rows::Rows;
use super::sides::Sides;
use crate::compat::values::repair_expr;
use crate::lowering::exec::{Compiler, pieces};
use crate::lowering::formula::{CHUNK_ROWS, Reads};

const GROUPS_PER_TASK: usize = 1024;

#[derive(Debug)]
pub(super) struct Rowwise {
    reads: Reads,
    aggregate: Arc<AggregateFunctionExpr>,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    filter: Option<Arc<dyn PhysicalExpr>>,
}

impl Rowwise {
    pub fn new(expr: &Expr, sides: &Sides, compiler: &Compiler<'_>) -> Result<Self> {
        let reads = Reads::new(expr, &sides.joined()?)?;
        let schema = &reads.schema;
        let expr = repair_expr(expr.clone(), schema)?.data;
        let props = compiler.session.execution_props();
        let compiled = LoweredAggregateBuilder::new(
            &expr,
            schema,
            schema.as_arrow(),
            props,
            compiler.subqueries,
        )
        .build()?;
        Ok(Self {
            reads,
            arguments: compiled.aggregate.expressions(),
            aggregate: compiled.aggregate,
            filter: compiled.filter,
        })
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
        self.arguments.iter().chain(&self.filter)
    }

    /// Runs on the current rayon pool. The graph has at least one group.
    pub fn evaluate(&self, graph: &Graph) -> Result<ArrayRef> {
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
            let evaluate = |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(&batch)?.into_array(len);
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
