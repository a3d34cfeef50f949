//! Ranks what the kernel found within each partition, which may hold several queries or shares.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{Result, exec_err};

use super::{SearchSpec, SortKey};
use crate::exprs::RowSelection;
use crate::types::take_rows;

/// Bytes that compare as the keys do.
pub(super) fn encode(keys: &[SortKey], rows: &RowSelection) -> Result<Rows> {
    let columns = keys.iter().map(|key| key.expr.on(rows)).collect::<Result<Vec<_>>>()?;
    let fields = columns.iter().zip(keys).map(|(column, key)| {
        SortField::new_with_options(column.data_type().clone(), key.options())
    });
    Ok(RowConverter::new(fields.collect())?.convert_columns(&columns)?)
}

impl SearchSpec {
    /// The first k of each partition among `found`, in order, and their numbers.
    pub fn merge(&self, found: &[RecordBatch]) -> Result<(RecordBatch, ArrayRef)> {
        let found = RowSelection::all(concat_batches(&self.found_schema, found)?);
        let Ok(count) = u32::try_from(found.len()) else {
            return exec_err!("a search cannot give {} rows", found.len());
        };
        let partitions =
            (!self.partition.is_empty()).then(|| encode(&self.partition, &found)).transpose()?;
        let partition = |row: u32| partitions.as_ref().map(|keys| keys.row(row as usize));
        let keys = encode(&self.ranking, &found)?;
        let mut order = Vec::from_iter(0..count);
        order.sort_by_key(|&row| (partition(row), keys.row(row as usize)));
        let firsts = order
            .chunk_by(|&a, &b| partition(a) == partition(b))
            .flat_map(|rows| rows.iter().copied().zip(1u64..).take(self.k));
        let (rows, numbers): (Vec<_>, Vec<_>) = firsts.unzip();
        Ok((take_rows(&found.batch, &rows.into())?, Arc::new(UInt64Array::from(numbers))))
    }
}
