//! Gives the last relation as SQL's rows: one for each cell that is present and meets the conditions.

use std::sync::Arc;

use compute_bridge::steps;
use core_db::row_bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{Result, exec_err, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use rayon::prelude::*;

use super::encode::Encoded;
use super::measures::Readout;
use super::relation::{ROWS, Relation, Weights};
use super::{SumProductSpec, Variable};
use crate::exprs::{BoundExpr, CHUNK_ROWS};
use crate::operators::Task;
use crate::operators::lineage::Kept;
use crate::types::take;

/// Whoever takes the result pays for each batch, so they are as large as even shares allow.
const BATCHES_PER_THREAD: usize = 2;
const MOST_BATCH_ROWS: usize = 8 * CHUNK_ROWS;

/// Some cells of the last relation.
struct Groups<'a> {
    spec: &'a SumProductSpec,
    encoded: &'a Encoded,
    relation: &'a Relation,
    /// Their rows and their columns.
    cells: [Vec<u32>; 2],
}

/// The keys of all cells of a grid, and the variables of its rows and columns.
pub(super) type GridKeys = ([Vec<Variable>; 2], Vec<ArrayRef>);

impl SumProductSpec {
    /// The result, if it has every cell of a grid of all keys. Its sums are then the kernel's own memory, and
    /// its keys stay with the tables if those are kept, and are otherwise added to `memory`.
    pub(super) fn whole_grid(
        &self,
        task: &Task,
        encoded: &Kept<Encoded>,
        relation: &Relation,
        is_kept: bool,
        memory: &MemoryReservation,
    ) -> Result<Option<RecordBatch>> {
        let is_whole = matches!(relation.weights[ROWS], Weights::Uniform(rows) if rows > 0.0)
            && relation.axes.iter().all(|axis| axis.is_domain)
            && encoded.keys.iter().flatten().all(|keys| keys.data_type().is_primitive())
            && self.conditions.is_empty();
        let fields = task.schema.fields()[self.group_keys.len()..].iter();
        let sums = encoded.readouts.iter().zip(fields).map(|(readout, field)| {
            let sums = readout
                .plain_sums(&relation.weights)
                .filter(|_| *field.data_type() == DataType::Float64)?;
            Some(Arc::new(Float64Array::new(sums.clone(), None)) as ArrayRef)
        });
        let Some(sums) = sums.collect::<Option<Vec<_>>>().filter(|_| is_whole) else {
            return Ok(None);
        };

        let variables = relation.axes.each_ref().map(|axis| Vec::from_iter(axis.variables()));
        let kept = encoded.grid_keys.lock().clone().filter(|(known, _)| *known == variables);
        let keys = match kept {
            Some((_, keys)) => keys,
            None => {
                let key_fields = task.schema.fields()[..self.group_keys.len()].iter();
                let width: usize =
                    key_fields.filter_map(|it| it.data_type().primitive_width()).sum();
                let room = memory.new_empty();
                room.try_grow(relation.len() * width)?;
                let listing = task
                    .engine
                    .memory
                    .reserve("a kernel", relation.len() * size_of::<[u32; 3]>())?;
                let groups = Groups {
                    spec: self,
                    encoded,
                    relation,
                    cells: relation.present(0..relation.len()),
                };
                let keys = || {
                    (0..self.group_keys.len()).into_par_iter().map(|at| groups.key(at)).collect()
                };
                let keys: Vec<_> = task.engine.in_parallel(keys)?;
                drop(listing);
                let (bytes, mut slot) = (room.free(), encoded.grid_keys.lock());
                if is_kept && slot.is_none() {
                    encoded.memory().try_grow(bytes)?;
                    *slot = Some((variables, keys.clone()));
                } else {
                    memory.try_grow(bytes)?;
                }
                keys
            }
        };
        Ok(Some(RecordBatch::try_new(task.schema.clone(), [keys, sums].concat())?))
    }

    /// The batches are added to `memory`. Runs on the current rayon pool.
    pub(super) fn batches(
        &self,
        schema: &SchemaRef,
        encoded: &Encoded,
        relation: &Relation,
        memory: &MemoryReservation,
    ) -> Result<Vec<RecordBatch>> {
        let batch = |cells| {
            let mut groups = Groups { spec: self, encoded, relation, cells };
            self.conditions.iter().try_for_each(|condition| groups.retain(condition))?;
            let batch = groups.batch(schema)?;
            memory.try_grow(row_bytes(&batch))?;
            Ok(batch)
        };
        if self.group_keys.is_empty() {
            // Without a GROUP BY there is one row, even if nothing joins.
            return Ok(vec![batch([vec![0], vec![0]])?]);
        }
        let share = relation.len().div_ceil(BATCHES_PER_THREAD * rayon::current_num_threads());
        let chunks =
            Vec::from_iter(steps(relation.len(), share.clamp(CHUNK_ROWS, MOST_BATCH_ROWS)));
        let chunks = chunks.into_par_iter();
        let cells = chunks.map(|chunk| relation.present(chunk));
        cells.filter(|[rows, _]| !rows.is_empty()).map(batch).collect()
    }
}

impl Groups<'_> {
    fn key(&self, column: usize) -> Result<ArrayRef> {
        let variable = self.spec.group_keys[column];
        let mut axes = self.relation.axes.iter().zip(&self.cells);
        let found = axes.find_map(|(axis, positions)| Some((axis.codes_of(variable)?, positions)));
        let ((codes, positions), keys) = found
            .zip(self.encoded.keys[variable].as_ref())
            .ok_or_else(|| internal_datafusion_err!("a GROUP BY key was summed out"))?;
        take(
            keys,
            &UInt32Array::from(Vec::from_iter(positions.iter().map(|&at| codes[at as usize]))),
        )
    }

    fn retain(&mut self, condition: &BoundExpr) -> Result<()> {
        let verdicts = condition.evaluate(self.cells[0].len(), |column| self.key(column))?;
        let passing = verdicts.as_boolean_opt().map_or_else(Vec::new, |verdicts| {
            verdicts.values().set_indices().filter(|&at| verdicts.is_valid(at)).collect()
        });
        self.cells = self.cells.each_ref().map(|it| passing.iter().map(|&at| it[at]).collect());
        Ok(())
    }

    fn batch(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let ([rows, columns], width) = (&self.cells, self.relation.axes[1].len);
        let cells = rows.iter().zip(columns).map(|(&row, &it)| row as usize * width + it as usize);
        let (cells, keys) = (Vec::from_iter(cells), self.spec.group_keys.len());
        let totals = self.encoded.readouts.iter().zip(&schema.fields()[keys..]);
        let totals = totals.map(|(readout, field)| self.total(readout, &cells, field.data_type()));
        let columns = (0..keys).map(|column| self.key(column)).chain(totals);
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
    }

    fn total(&self, readout: &Readout, cells: &[usize], data_type: &DataType) -> Result<ArrayRef> {
        let weights = &self.relation.weights;
        let most_rows = || cells.iter().map(|&cell| weights[ROWS].at(cell)).fold(0.0, f64::max);
        if !readout.is_exact(most_rows) {
            return exec_err!("a sum of integers may be too large to be exact in a DOUBLE");
        }
        let mut values = Vec::with_capacity(cells.len());
        let is_valid = BooleanBuffer::collect_bool(cells.len(), |at| {
            let value = readout.at(weights, cells[at]);
            values.push(value.unwrap_or(0.0));
            value.is_some()
        });
        let nulls = Some(NullBuffer::new(is_valid)).filter(|nulls| nulls.null_count() > 0);
        let values: ArrayRef = match data_type.is_integer() {
            true => Arc::new(Int64Array::new(values.iter().map(|&it| it as i64).collect(), nulls)),
            false => Arc::new(Float64Array::new(values.into(), nulls)),
        };
        Ok(cast(&values, data_type)?)
    }
}
