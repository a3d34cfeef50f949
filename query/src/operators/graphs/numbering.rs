//! Numbers the ids of a graph, in their order.

use compute_bridge::graph::{Codes, NO_CODE};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::{and, filter_record_batch, interleave, is_not_null};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;

use crate::operators::keys::KeyColumns;
use crate::types::convert;

/// Edges with a NULL end are left out.
pub(super) struct Numbering {
    /// The nodes' ids, the sources and the targets. The codes' rows count through all three.
    ids: [ArrayRef; 3],
    codes: Codes,
    pub weights: Option<Float64Array>,
}

impl Numbering {
    /// `tables` are the edges, and any nodes. Runs on the current rayon pool.
    pub fn new(
        name: &str,
        id_type: &DataType,
        tables: &[RecordBatch],
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let mut edges = tables[0].clone();
        if edges.columns()[..2].iter().any(|end| end.logical_null_count() > 0) {
            edges = filter_record_batch(
                &edges,
                &and(&is_not_null(edges.column(0))?, &is_not_null(edges.column(1))?)?,
            )?;
        }
        let weights = edges
            .columns()
            .get(2)
            .map(|weights| convert(weights, &DataType::Float64))
            .transpose()?;
        if weights.as_ref().is_some_and(|weights| weights.null_count() > 0) {
            return exec_err!(
                "{name}: an edge's weight is NULL; filter it out, or give it one with coalesce"
            );
        }
        let nodes =
            tables.get(1).map_or(edges.column(0).slice(0, 0), |nodes| nodes.column(0).clone());
        let ids = [
            convert(&nodes, id_type)?,
            convert(edges.column(0), id_type)?,
            convert(edges.column(1), id_type)?,
        ];
        let codes = KeyColumns::joined(&ids.clone().map(|ids| vec![ids]))?.codes(false, memory)?;
        let is_repeated = |&row: &usize| {
            codes.of_row[row] != NO_CODE
                && codes.first_rows[codes.of_row[row] as usize] as usize != row
        };
        if let Some(row) = (0..nodes.len()).find(is_repeated) {
            return exec_err!(
                "{name}: the node {} appears twice",
                ScalarValue::try_from_array(&nodes, row)?
            );
        }
        Ok(Self { ids, codes, weights: weights.map(|weights| weights.as_primitive().clone()) })
    }

    /// The codes of the sources and of the targets.
    pub fn ends(&self) -> (&[u32], &[u32]) {
        self.codes.of_row[self.ids[0].len()..].split_at(self.ids[1].len())
    }

    /// The row of the nodes that has this code, if one has.
    pub fn node_row(&self, code: u32) -> Option<u32> {
        Some(self.codes.first_rows[code as usize]).filter(|&row| (row as usize) < self.ids[0].len())
    }

    /// The id of each code.
    pub fn ids(&self) -> Result<ArrayRef> {
        let (nodes, edges) = (self.ids[0].len(), self.ids[1].len());
        let place = |&row: &u32| match (row as usize).checked_sub(nodes) {
            None => (0, row as usize),
            Some(end) => (1 + end / edges, end % edges),
        };
        Ok(interleave(
            &self.ids.each_ref().map(AsRef::as_ref),
            &Vec::from_iter(self.codes.first_rows.iter().map(place)),
        )?)
    }
}
