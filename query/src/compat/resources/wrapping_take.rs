//! Arrow's `take` counts the elements of fixed-size lists in 32 bits. Past 2³² of them it gives
//! another row's list.
//!
//! <https://github.com/apache/arrow-rs/issues/11059>

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, RecordBatch, RecordBatchOptions,
    UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{self, interleave};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::{Result, exec_err};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};

use super::Plan;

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

/// How many rows `operator` can take from, in one partition of its `input`.
///
/// A hash join's vectors are no longer fixed-size lists by then, unless they are its keys.
pub(crate) fn most_rows(operator: &Plan, input: usize) -> usize {
    match input == 0 && (operator.is::<HashJoinExec>() || operator.is::<NestedLoopJoinExec>()) {
        true => most_rows_of(&DataType::Struct(operator.children()[0].schema().fields().clone())),
        false => usize::MAX,
    }
}

pub(crate) fn check_rows(rows: usize, most_rows: usize) -> Result<()> {
    if rows > most_rows {
        return exec_err!(
            "one side of this join is past the limit of 2³² elements in a column of vectors"
        );
    }
    Ok(())
}

fn most_rows_of(data_type: &DataType) -> usize {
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
