//! The joined rows that an expression is evaluated on.

use std::ops::Range;

use compute_bridge::graph::{Matches, NO_NODE};
use compute_bridge::steps;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use datafusion::common::Result;

use crate::exprs::{BoundExpr, CHUNK_ROWS};
use crate::types::take;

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

impl Tables {
    pub fn evaluate(&self, bound: &BoundExpr, rows: &Rows<'_>) -> Result<ArrayRef> {
        let count = match rows {
            Rows::Range(range) | Rows::Joined(_, range) => range.len(),
            Rows::Nodes(nodes) => nodes.len(),
        };
        bound.evaluate(count, |position| self.column(position, rows))
    }

    /// `position` counts the edges' columns and then the nodes'.
    pub fn column(&self, position: usize, rows: &Rows<'_>) -> Result<ArrayRef> {
        let node_position = position.checked_sub(self.edges.num_columns());
        let column = node_position
            .map_or_else(|| self.edges.column(position), |position| self.nodes.column(position));
        match rows {
            Rows::Range(range) => Ok(column.slice(range.start, range.len())),
            Rows::Nodes(nodes) => take_rows(column, nodes),
            Rows::Joined(matches, range) if node_position.is_some() => {
                take_rows(column, &matches.nodes[range.clone()])
            }
            Rows::Joined(matches, range) => take_rows(column, &matches.edges[range.clone()]),
        }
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
    take(column, &indices)
}

/// `0..len` in pieces of [`CHUNK_ROWS`].
pub(super) fn chunks(len: usize) -> Vec<Range<usize>> {
    steps(len, CHUNK_ROWS).collect()
}
