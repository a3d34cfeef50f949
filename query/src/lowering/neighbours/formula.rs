//! Expressions over joined rows, evaluated on just the rows and columns that they need.

use std::ops::Range;
use std::sync::Arc;

use compute_bridge::graph::{Matches, NO_NODE};
use compute_bridge::steps;
use datafusion::arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::take;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;

use super::sides::Sides;
use crate::lowering::exec::Compiler;

/// How many joined rows exist at a time on each thread, vectors and all.
pub(super) const CHUNK_ROWS: usize = 8192;

/// Both inputs, whole.
#[derive(Debug, Clone)]
pub(super) struct Tables {
    pub edges: RecordBatch,
    pub nodes: RecordBatch,
}

#[derive(Clone)]
pub(super) enum Rows<'a> {
    /// Consecutive rows of the only table that an expression reads.
    Range(Range<usize>),
    /// Rows of the nodes, for an expression that reads no other table.
    Nodes(&'a [u32]),
    Joined(&'a Matches, Range<usize>),
}

/// The columns that one expression reads.
#[derive(Debug)]
pub(super) struct Reads {
    /// Positions among the edges' columns followed by the nodes'.
    positions: Vec<usize>,
    pub schema: DFSchema,
}

impl Reads {
    pub fn new(expr: &Expr, sides: &Sides) -> Result<Self> {
        let joined = sides.edges.schema().join(sides.nodes.schema())?;
        let mut positions = expr
            .column_refs()
            .into_iter()
            .map(|column| joined.index_of_column(column))
            .collect::<Result<Vec<_>>>()?;
        positions.sort_unstable();
        positions.dedup();
        // An outer join makes any column nullable.
        let field = |&position: &usize| {
            let (qualifier, field) = joined.qualified_field(position);
            (qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
        };
        let schema =
            DFSchema::new_with_metadata(positions.iter().map(field).collect(), Default::default())?;
        Ok(Self { positions, schema })
    }

    pub fn gather(&self, tables: &Tables, rows: &Rows<'_>) -> Result<RecordBatch> {
        let gather = |&position: &usize| {
            let node_position = position.checked_sub(tables.edges.num_columns());
            let column = node_position.map_or_else(
                || tables.edges.column(position),
                |position| tables.nodes.column(position),
            );
            match rows {
                Rows::Range(range) => Ok(column.slice(range.start, range.len())),
                Rows::Nodes(nodes) => take_rows(column, nodes),
                Rows::Joined(matches, range) if node_position.is_some() => {
                    take_rows(column, &matches.nodes[range.clone()])
                }
                Rows::Joined(matches, range) => take_rows(column, &matches.edges[range.clone()]),
            }
        };
        let count = match rows {
            Rows::Range(range) | Rows::Joined(_, range) => range.len(),
            Rows::Nodes(nodes) => nodes.len(),
        };
        let columns = self.positions.iter().map(gather).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(RecordBatch::try_new_with_options(self.schema.inner().clone(), columns, &options)?)
    }
}

fn take_rows(column: &ArrayRef, rows: &[u32]) -> Result<ArrayRef> {
    if column.is_empty() {
        return Ok(new_null_array(column.data_type(), rows.len()));
    }
    let indices: UInt32Array = match rows.contains(&NO_NODE) {
        true => rows.iter().map(|&row| (row != NO_NODE).then_some(row)).collect(),
        false => rows.to_vec().into(),
    };
    Ok(take(column, &indices, None)?)
}

#[derive(Debug)]
pub(super) struct Formula {
    reads: Reads,
    pub expr: Arc<dyn PhysicalExpr>,
}

impl Formula {
    pub fn new(expr: &Expr, sides: &Sides, compiler: &Compiler<'_>) -> Result<Self> {
        let reads = Reads::new(expr, sides)?;
        Ok(Self { expr: compiler.compile(expr, &reads.schema)?, reads })
    }

    pub fn evaluate(&self, tables: &Tables, rows: &Rows<'_>) -> Result<ArrayRef> {
        let batch = self.reads.gather(tables, rows)?;
        self.expr.evaluate(&batch)?.into_array(batch.num_rows())
    }
}

/// `0..len` in pieces of [`CHUNK_ROWS`].
pub(super) fn chunks(len: usize) -> Vec<Range<usize>> {
    steps(len, CHUNK_ROWS).collect()
}
