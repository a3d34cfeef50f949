//! A column of vectors as the rows that it names of other vectors.

use std::ops::Range;
use std::sync::{Arc, Weak};

use compute_bridge::RowIndex;
use core_db::Name;
use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use rayon::prelude::*;

use super::piece::Prepared;
use super::stacked::Stacked;
use super::stored::{StoredVectors, as_run, locate};
use super::{Output, Source, TensorSpec};
use crate::operators::{OperatorExec, Plan, Task};
use crate::types::OrFail;

pub(super) enum Vectors {
    Stored(Arc<StoredVectors>),
    Held(Arc<Stacked>),
    /// An output of another operator. It is weak so that the cache can evict that one's rows, and is pinned for each run.
    Deferred {
        id: usize,
        output: usize,
        prepared: Weak<Prepared>,
    },
}

pub(super) struct References {
    pub vectors: Vectors,
    /// The number of those vectors.
    pub source_rows: usize,
    /// `None` for all the vectors, in order.
    pub index: Option<Arc<RowIndex>>,
    /// Where the reference or its vector is NULL.
    pub nulls: Option<NullBuffer>,
}

impl References {
    pub fn held(vectors: Stacked) -> Self {
        let (source_rows, nulls) = (vectors.rows(), vectors.nulls.clone());
        Self { vectors: Vectors::Held(Arc::new(vectors)), source_rows, index: None, nulls }
    }

    /// Runs on the current rayon pool.
    pub fn resolve(task: &Task, source: &Source, references: &UInt64Array) -> Result<Self> {
        let (vectors, source_rows, index, source_nulls) = match *source {
            Source::Stored { ref table, column } => {
                let (stored, index) = locate(task, (Name::new(table), column), references)?;
                let (rows, nulls) = (stored.vectors.rows(), stored.vectors.nulls.clone());
                (Vectors::Stored(stored), rows, index, nulls)
            }
            Source::Deferred { id, output, .. } => {
                let prepared = task.handed_up(&*find_spec(&task.inputs[0], id)?)?;
                let piece = prepared.pieces.first().ok_or_else(no_rows)?;
                let number = |&row: &u64| if row < piece.len as u64 { row as u32 } else { 0 };
                let index = || {
                    RowIndex::new(references.values().par_iter().map(number).collect(), piece.len)
                };
                let index =
                    (as_run(references) != Some(0..piece.len)).then(index).transpose().or_fail()?;
                let vectors = Vectors::Deferred { id, output, prepared: Arc::downgrade(&prepared) };
                (vectors, piece.len, index, piece.nulls[output].clone())
            }
        };
        let gathered = match (source_nulls, &index) {
            (Some(nulls), Some(index)) => {
                let is_valid = |at: usize| nulls.is_valid(index.rows()[at] as usize);
                Some(BooleanBuffer::collect_bool(references.len(), is_valid).into())
            }
            (nulls, _) => nulls,
        };
        let nulls = NullBuffer::union(references.nulls(), gathered.as_ref());
        Ok(Self { vectors, source_rows, index: index.map(Arc::new), nulls })
    }

    /// The vectors, unless a program has yet to compute them.
    pub fn stacked(&self, task: &Task) -> Result<Option<Arc<Stacked>>> {
        Ok(match &self.vectors {
            Vectors::Stored(stored) => Some(stored.vectors.clone()),
            Vectors::Held(vectors) => Some(vectors.clone()),
            Vectors::Deferred { id, output, prepared } => {
                let (spec, prepared) =
                    (find_spec(&task.inputs[0], *id)?, prepared.upgrade().ok_or_else(no_rows)?);
                let Output::Deferred(value) = spec.outputs[*output] else { return Ok(None) };
                let held = spec
                    .program
                    .input_at(value)
                    .and_then(|leaf| prepared.pieces[0].leaves[leaf].as_ref());
                match held.map(|it| &it.vectors) {
                    Some(Vectors::Held(vectors)) => Some(vectors.clone()),
                    _ => None,
                }
            }
        })
    }

    /// The number of runs of rows that name the same vector.
    pub fn runs(&self) -> usize {
        self.index.as_ref().map_or(self.source_rows, |index| index.runs())
    }

    /// The row of the vectors that `row` names.
    pub fn source_row(&self, row: usize) -> usize {
        self.index.as_ref().map_or(row, |index| index.rows()[row] as usize)
    }

    /// The vectors of `rows`, as an array.
    pub fn fetch(&self, task: &Task, rows: Range<usize>, data_type: &DataType) -> Result<ArrayRef> {
        let vectors = self
            .stacked(task)?
            .ok_or_else(|| exec_datafusion_err!("the vectors are not computed"))?;
        if self.index.is_none() {
            return vectors.slice(rows, data_type);
        }
        let is_valid = |&row: &usize| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        vectors.take(
            rows.map(|row| Some(row).filter(is_valid).map(|row| self.source_row(row))),
            data_type,
        )
    }
}

/// The operator with this `id` in `plan`.
pub(super) fn find_spec(plan: &Plan, id: usize) -> Result<Arc<TensorSpec>> {
    fn find(plan: &Plan, id: usize) -> Option<Arc<TensorSpec>> {
        let own = OperatorExec::operator_of::<TensorSpec>(plan).filter(|spec| spec.id == id);
        own.or_else(|| plan.children().into_iter().find_map(|child| find(child, id)))
    }
    find(plan, id).ok_or_else(no_rows)
}

/// An outer join may give NULL references to an operator that had no rows, or never ran.
pub(super) fn no_rows() -> datafusion::common::DataFusionError {
    exec_datafusion_err!("the vectors that a join refers to are missing")
}
