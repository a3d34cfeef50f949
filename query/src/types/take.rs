//! Arrow's `take`, for columns of any length. Its own wraps round past 2³² elements of fixed-size lists.

use datafusion::arrow::array::{
    Array, ArrayRef, PrimitiveArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{self, interleave};
use datafusion::arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType, DataType};
use datafusion::common::Result;

/// The `rows` of `column`, however long that is.
pub(crate) fn take<I: ArrowPrimitiveType>(
    column: &dyn Array,
    rows: &PrimitiveArray<I>,
) -> Result<ArrayRef> {
    if column.len() <= most_rows_of(column.data_type()) {
        return Ok(compute::take(column, rows, None)?);
    }
    let picks = rows.iter().map(|row| row.map_or((1, 0), |row| (0, row.as_usize())));
    Ok(interleave(&[column, &new_null_array(column.data_type(), 1)], &Vec::from_iter(picks))?)
}

/// [`take`] for each column.
pub(crate) fn take_rows(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| take(column, rows)).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

/// The longest column of this type that Arrow's `take` gets right.
pub(crate) fn most_rows_of(data_type: &DataType) -> usize {
    match data_type {
        DataType::FixedSizeList(item, size) => {
            most_rows_of(item.data_type()).min(u32::MAX as usize) / (*size as usize).max(1)
        }
        DataType::Struct(fields) => {
            fields.iter().map(|field| most_rows_of(field.data_type())).fold(usize::MAX, usize::min)
        }
        _ => usize::MAX,
    }
}
