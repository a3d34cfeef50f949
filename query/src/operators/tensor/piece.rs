//! Some rows of the input, with all that a program needs of them. No result of a kernel is part of it.

use std::sync::Arc;

use core_db::row_bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::groups::Groups;
use super::references::{References, Vectors};
use super::stacked::Stacked;
use super::{Formula, Leaf, Output, Role, TensorSpec};
use crate::exprs::RowSelection;
use crate::operators::Task;
use crate::operators::lineage::Kept;

pub(super) struct Pieces {
    pub pieces: Vec<Piece>,
}

pub(super) type Prepared = Kept<Pieces>;

pub(super) struct Piece {
    /// The rows of the input. A GROUP BY has no more use for them.
    pub batches: Vec<RecordBatch>,
    /// The rows of the result.
    pub len: usize,
    /// For each column of the input that holds references, and is read.
    pub columns: Vec<Option<Arc<References>>>,
    /// For each leaf but the constants.
    pub leaves: Vec<Option<Arc<References>>>,
    /// For each output of the program, where its operands make it NULL.
    pub nulls: Vec<Option<NullBuffer>>,
    pub groups: Option<Groups>,
}

impl Pieces {
    /// Adds the operators' rows that these refer to, and says whether they are all still there.
    pub fn pin(&self, pins: &mut Vec<Arc<Prepared>>) -> bool {
        self.pieces.iter().flat_map(|piece| piece.columns.iter().flatten()).all(|column| {
            let Vectors::Deferred { prepared, .. } = &column.vectors else { return true };
            prepared.upgrade().is_some_and(|inner| {
                let is_pinned = pins.iter().any(|pin| Arc::ptr_eq(pin, &inner));
                pins.extend((!is_pinned).then(|| inner.clone()));
                is_pinned || inner.pin(pins)
            })
        })
    }
}

impl TensorSpec {
    /// The column of references that `leaf` is, if it is one.
    pub(super) fn references_of(&self, leaf: &Leaf) -> Option<usize> {
        leaf.expr.as_column().filter(|&column| self.sources[column].is_some())
    }

    /// Runs on the current rayon pool. A piece that `is_lasting` may keep its operands on the GPU.
    pub(super) fn prepare(
        &self,
        task: &Task,
        batches: Vec<RecordBatch>,
        is_lasting: bool,
        memory: &MemoryReservation,
    ) -> Result<Piece> {
        let len = batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        let resolve = |column: usize| {
            let is_fetched = |output: &Output| matches!(output, Output::Plain(it) if it.as_column() == Some(column));
            let is_read = self.outputs.iter().any(is_fetched)
                || self.leaves.iter().any(|it| it.expr.as_column() == Some(column));
            let Some(source) = self.sources[column].as_ref().filter(|_| is_read) else {
                return Ok(None);
            };
            let references = joined(batches.iter().map(|batch| Ok(batch.column(column).clone())))?;
            let resolved = References::resolve(task, source, references.as_primitive())?;
            memory
                .try_grow(resolved.index.as_ref().map_or(0, |index| size_of_val(index.rows())))?;
            Ok(Some(Arc::new(resolved)))
        };
        let columns: Vec<_> =
            (0..self.sources.len()).into_par_iter().map(resolve).collect::<Result<_>>()?;

        let evaluate = |leaf: &Leaf| {
            if let Some(column) = self.references_of(leaf) {
                return Ok(columns[column].clone());
            } else if leaf.is_constant {
                return Ok(None);
            }
            let mut arrays =
                batches.iter().map(|batch| leaf.expr.on(&RowSelection::all(batch.clone())));
            let arrays: Vec<_> = match leaf.role {
                Role::Scalar => vec![joined(&mut arrays)?],
                _ => arrays.collect::<Result<_>>()?,
            };
            if leaf.expr.as_column().is_none() || leaf.role == Role::Scalar {
                memory.try_grow(
                    arrays.iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0)).sum(),
                )?;
            }
            let parts = arrays.into_iter().map(|array| (array, None)).collect();
            Ok(Some(Arc::new(References::held(Stacked::new(
                parts, leaf.float, is_lasting, memory,
            )?))))
        };
        let leaves: Vec<_> = self.leaves.par_iter().map(evaluate).collect::<Result<_>>()?;

        if self.keys.is_some() {
            let rows = concat_batches(&batches[0].schema(), &batches)?;
            let _copy = task
                .engine
                .memory
                .reserve("a kernel", if batches.len() > 1 { row_bytes(&rows) } else { 0 })?;
            let (groups, nulls) = self.group(task, RowSelection::all(rows), &leaves, memory)?;
            return Ok(Piece {
                batches: Vec::new(),
                len: groups.len,
                columns,
                leaves,
                nulls,
                groups: Some(groups),
            });
        }
        let nulls_of = |output: &Output| {
            let (Output::Computed { formula: Formula { value, .. }, .. } | Output::Deferred(value)) =
                output
            else {
                return None;
            };
            let read =
                self.program.inputs_of(*value).into_iter().filter_map(|leaf| leaves[leaf].as_ref());
            read.fold(None, |nulls, leaf| NullBuffer::union(nulls.as_ref(), leaf.nulls.as_ref()))
        };
        let nulls = self.outputs.iter().map(nulls_of).collect();
        Ok(Piece { batches, len, columns, leaves, nulls, groups: None })
    }
}

fn joined(arrays: impl Iterator<Item = Result<ArrayRef>>) -> Result<ArrayRef> {
    let arrays: Vec<_> = arrays.collect::<Result<_>>()?;
    Ok(concat(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)))?)
}
