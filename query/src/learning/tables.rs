//! The columns of stored tables that a loss reads.

use std::sync::Arc;

use compute_bridge::Constant;
use core_db::{Name, Table};
use datafusion::arrow::array::{Array, ArrayRef, new_empty_array};
use datafusion::arrow::compute::concat;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::execution::memory_pool::MemoryReservation;

use super::operand::{Operand, float_type};
use crate::types::OrFail;
use crate::types::tensor::{holds_halves, sql_name};

/// A column by which a loss is differentiated.
pub(crate) struct TrainedColumn {
    pub table: Name,
    pub column: usize,
    /// As a message calls it.
    pub label: String,
    /// Its live rows, in order.
    pub(super) start: Operand,
    rows: Arc<Table>,
}

impl TrainedColumn {
    pub fn new(
        name: &Name,
        table: &Arc<Table>,
        column: usize,
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let field = table.schema().field(column);
        let label = format!("{}.{}", name.last(), field.name());
        let Some(tensor) =
            float_type(field.data_type()).filter(|_| !holds_halves(field.data_type()))
        else {
            return plan_err!(
                "{label} is {}; only FLOAT and DOUBLE, and vectors and matrices of them, have derivatives",
                sql_name(field.data_type())
            );
        };
        let start =
            Operand::new(&[(live_values(table, column, memory)?, None)], tensor.dtype, memory)?;
        let start = start.ok_or_else(|| {
            exec_datafusion_err!(
                "{label} needs values that all have one shape and no NULL element, and at least one"
            )
        })?;
        Ok(Self { table: name.clone(), column, label, start, rows: table.clone() })
    }

    /// `values` as this column, with its NULLs.
    pub(super) fn array(&self, values: Arc<Constant>) -> Result<ArrayRef> {
        Operand { values, ..self.start.clone() }
            .array(self.rows.schema().field(self.column).data_type())
    }

    /// The position of each of its rows.
    pub fn positions(&self) -> Vec<u64> {
        live_positions(&self.rows)
    }
}

/// The values of the rows that are not deleted, as one array.
pub(super) fn live_values(
    table: &Table,
    column: usize,
    memory: &MemoryReservation,
) -> Result<ArrayRef> {
    let parts = table.segments().iter().map(|segment| segment.live_values(column).or_fail());
    let parts = parts.collect::<Result<Vec<_>>>()?;
    if parts.is_empty() {
        return Ok(new_empty_array(table.schema().field(column).data_type()));
    }
    memory
        .try_grow(parts.iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0)).sum())?;
    Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
}

pub(super) fn live_positions(table: &Table) -> Vec<u64> {
    let mut positions = Vec::with_capacity(table.rows());
    for (segment, start) in table.segments().iter().zip(table.starts()) {
        let is_live = |row: &usize| segment.deletions().is_none_or(|it| !it.contains(*row));
        positions.extend((0..segment.rows()).filter(is_live).map(|row| (start + row) as u64));
    }
    positions
}

/// The vectors or matrices at every position, where they lie.
pub(super) fn in_place(
    table: &Table,
    column: usize,
    memory: &MemoryReservation,
) -> Result<Option<Operand>> {
    let Some(tensor) = float_type(table.schema().field(column).data_type()) else {
        return Ok(None);
    };
    let chunks = table.segments().iter().map(|segment| &segment.chunks()[column]);
    let parts = chunks.map(|chunk| Ok((chunk.values().or_fail()?.clone(), Some(chunk.clone()))));
    Operand::new(&parts.collect::<Result<Vec<_>>>()?, tensor.dtype, memory)
}
