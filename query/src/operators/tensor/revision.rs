//! Brings the sparse matrices of a GROUP BY up to date from the few rows that a table has gained and lost.
//!
//! Only those rows are joined and sorted. The matrices come out as a fresh build would make them.

use std::sync::Arc;

use compute_bridge::Csr;
use compute_bridge::graph::{Codes, NO_CODE};
use core_db::{Name, Table, row_bytes};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::collect;
use datafusion::physical_plan::execution_plan::reset_plan_states;

use super::groups::Groups;
use super::groups::Sparse::{F32, F64};
use super::piece::{Piece, Pieces, Prepared};
use super::references::{References, Vectors};
use super::{Output, Source, TensorSpec};
use crate::exprs::RowSelection;
use crate::operators::keys::{KeyColumns, values_at};
use crate::operators::lineage::CacheKey;
use crate::operators::{Fallback, Plan, Task};
use crate::runtime::ExecutionSlot;
use crate::sources::SegmentScanExec;
use crate::types::OrFail;

impl TensorSpec {
    /// Whether all that it gives follows from the keys of its groups and from sparse matrices over stored vectors.
    pub(super) fn is_revisable(&self) -> bool {
        let follows = |output: &Output| match output {
            Output::Aggregated(it) => it.counts_rows(),
            other => !matches!(other, Output::Summarised(..)),
        };
        self.is_linear
            && self.frame.is_none()
            && self.keys.as_ref().is_some_and(|keys| !keys.is_empty())
            && self.outputs.iter().all(follows)
            && self.leaves.iter().all(|leaf| self.references_of(leaf).is_some())
    }

    /// Its rows, from those that it had before a small change. Failing that, it gives `key` back.
    pub(super) async fn revise(
        self: &Arc<Self>,
        task: &Arc<Task>,
        key: Option<CacheKey>,
    ) -> Result<Result<Arc<Prepared>, Option<CacheKey>>> {
        let revisable = key.as_ref().filter(|_| self.is_revisable());
        let Some((old, change)) = revisable.and_then(|key| task.find_outdated::<Pieces>(key))
        else {
            return Ok(Err(key));
        };
        let revision = async {
            let added = input_of(task, &change.table, change.added).await?;
            let removed = input_of(task, &change.table, change.removed).await?;
            let (spec, memory) = (self.clone(), task.engine.memory.open_account());
            let revised = move |task: &Task| {
                let revised = || spec.revised(task, &old.pieces, [added, removed], &memory);
                Ok((task.engine.in_parallel(revised)?, memory))
            };
            task.compute(revised).await
        };
        match revision.await {
            Ok((piece, memory)) => {
                Ok(Ok(task.keep_revisable(key, Pieces { pieces: vec![piece] }, memory)))
            }
            Err(failure) if Fallback::is_final(&failure) => Err(failure),
            Err(_) => Ok(Err(key)),
        }
    }

    /// The `old` piece, with the rows of the input that were added and those that were removed.
    fn revised(
        &self,
        task: &Task,
        old: &[Piece],
        [added, removed]: [RecordBatch; 2],
        memory: &MemoryReservation,
    ) -> Result<Piece> {
        let [Piece { groups: Some(groups), leaves, .. }] = old else { return Err(misfit()) };
        let scratch = memory.new_empty();
        let grouped = |rows: RecordBatch| {
            scratch.try_grow(row_bytes(&rows))?;
            let group = || {
                let leaves = self.over_same_vectors(task, leaves, Some(&rows))?;
                self.group(task, RowSelection::all(rows.clone()), &leaves, &scratch).map(|it| it.0)
            };
            (rows.num_rows() > 0).then(group).transpose()
        };
        let (added, removed) = (grouped(added)?, grouped(removed)?);
        let parts = [Some(groups), added.as_ref(), removed.as_ref()];
        if !parts.iter().flatten().all(|part| part.is_complete) {
            return Err(misfit());
        }
        let groups = self.regrouped(parts, memory)?;
        Ok(Piece {
            batches: Vec::new(),
            len: groups.len,
            columns: Vec::new(),
            leaves: self.over_same_vectors(task, leaves, None)?,
            nulls: vec![None; self.outputs.len()],
            groups: Some(groups),
        })
    }

    /// For each of the `old` leaves, the references that `rows` make to its vectors.
    fn over_same_vectors(
        &self,
        task: &Task,
        old: &[Option<Arc<References>>],
        rows: Option<&RecordBatch>,
    ) -> Result<Vec<Option<Arc<References>>>> {
        let tables = &task.kernels.slot.get().snapshot;
        let renew = |(leaf, old): (_, &Option<Arc<References>>)| {
            let (at, old) = (self.references_of(leaf)?, old.as_ref()?);
            let (Vectors::Stored(stored), Some(Source::Stored { table, column })) =
                (&old.vectors, &self.sources[at])
            else {
                return None;
            };
            let index = match rows.map(|rows| rows.column(at).as_primitive()) {
                _ if stored.vectors.nulls.is_some() => return None,
                Some(positions) => Some(Arc::new(stored.rows_at(
                    tables.table(&Name::new(table))?,
                    *column,
                    positions,
                )?)),
                None => None,
            };
            let (vectors, source_rows) = (Vectors::Stored(stored.clone()), old.source_rows);
            Some(Some(Arc::new(References { vectors, source_rows, index, nulls: None })))
        };
        self.leaves.iter().zip(old).map(renew).collect::<Option<_>>().ok_or_else(misfit)
    }

    /// The groups of the first two `parts`, less the rows of the third.
    fn regrouped(&self, parts: [Option<&Groups>; 3], memory: &MemoryReservation) -> Result<Groups> {
        let key_count = self.keys.as_ref().map_or(0, Vec::len);
        let keys =
            Vec::from_iter(parts.iter().flatten().map(|it| it.columns[..key_count].to_vec()));
        let Codes { of_row, first_rows } = KeyColumns::joined(&keys)?.codes(true, memory)?;
        // For each key, its size, and its row in each part.
        let (mut merged, mut codes) = (vec![(0, [NO_CODE; 3]); first_rows.len()], of_row.iter());
        for (at, (part, sign)) in parts.iter().zip([1, 1, -1]).enumerate() {
            let first = part.and_then(|part| part.sparse.iter().flatten().next());
            let sizes = (0..).zip(first.map(|it| it.row_lens()).unwrap_or_default());
            for ((row, size), &code) in sizes.zip(&mut codes) {
                merged[code as usize].0 += sign * i64::from(size);
                merged[code as usize].1[at] = row;
            }
        }
        let left = merged.into_iter().zip(first_rows).filter(|((size, _), _)| *size != 0);
        let ((sizes, rows), first_rows): ((Vec<_>, Vec<_>), Vec<_>) = left.unzip();
        if rows.is_empty() {
            return Err(misfit());
        }
        let entries = sizes.iter().sum::<i64>() as usize;
        let matrix = |at: usize| {
            let all = parts.map(|part| part?.sparse[at].as_deref());
            let Some(old) = all[0] else { return Ok(None) };
            let weight_bytes =
                if matches!(old, F32(_)) { size_of::<f32>() } else { size_of::<f64>() };
            memory.try_grow((entries + rows.len()) * size_of::<u32>() + entries * weight_bytes)?;
            // No row names a part that is absent, so any matrix can stand for that.
            let revised = match all.map(|part| part.unwrap_or(old)) {
                [F32(a), F32(b), F32(c)] => Csr::revised([a, b, c], &rows).map(F32),
                [F64(a), F64(b), F64(c)] => Csr::revised([a, b, c], &rows).map(F64),
                _ => return Err(misfit()),
            };
            Ok(Some(Arc::new(revised.or_fail()?)))
        };
        let sparse = (0..self.outputs.len()).map(matrix).collect::<Result<_>>()?;
        let (keys, sizes) = (values_at(&keys, &first_rows)?, Int64Array::from(sizes));
        let column = |output: &Output| -> ArrayRef {
            match output {
                Output::Key(key) => keys[*key].clone(),
                Output::Reduced(..) => {
                    Arc::new(UInt64Array::from_iter_values(0..rows.len() as u64))
                }
                _ => Arc::new(sizes.clone()),
            }
        };
        let columns = Vec::from_iter(self.outputs.iter().map(column));
        memory.try_grow(columns.iter().map(|column| column.get_array_memory_size()).sum())?;
        Ok(Groups { len: rows.len(), is_complete: true, columns, sparse })
    }
}

/// The input of `task`, had the table `name` only these `rows`.
async fn input_of(task: &Task, name: &Name, rows: Table) -> Result<RecordBatch> {
    let (input, execution) = (&task.inputs[0], task.kernels.slot.get());
    if rows.rows() == 0 {
        return Ok(RecordBatch::new_empty(input.schema()));
    }
    let (mut tables, slot) = (execution.snapshot.clone(), ExecutionSlot::default());
    tables.put_table(name.clone(), rows);
    slot.set(execution.over(tables));
    let narrow = |plan: Plan| match plan.downcast_ref::<SegmentScanExec>() {
        Some(scan) if scan.table() == *name => Ok(Transformed::yes(scan.in_slot(slot.clone()))),
        _ => Ok(Transformed::no(plan)),
    };
    let plan = reset_plan_states(input.clone())?.transform_up(narrow).data()?;
    Ok(concat_batches(&input.schema(), &collect(plan, task.context.clone()).await?)?)
}

fn misfit() -> datafusion::common::DataFusionError {
    exec_datafusion_err!("the groups must be built again")
}
