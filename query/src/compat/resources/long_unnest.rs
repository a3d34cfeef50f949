//! `unnest` copies a row's other columns for all the items of its list at once, and reserves nothing.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/unnest.rs>

use core_db::value_bytes;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::physical_plan::unnest::UnnestExec;

use super::Plan;

/// The position of the first list that `operator` unnests.
pub(crate) fn list_of(operator: &Plan) -> Option<usize> {
    Some(
        operator.downcast_ref::<UnnestExec>()?.list_column_indices().first()?.index_in_input_schema,
    )
}

/// The bytes of the copies for the row of `batch` whose `list` is longest.
pub(crate) fn copied_bytes(batch: &RecordBatch, list: usize) -> usize {
    let lists = batch.column(list);
    let longest = match lists.data_type() {
        DataType::List(_) => lists.as_list::<i32>().offsets().lengths().zip(0..).max(),
        DataType::LargeList(_) => lists.as_list::<i64>().offsets().lengths().zip(0..).max(),
        DataType::FixedSizeList(_, size) if !lists.is_empty() => Some((*size as usize, 0)),
        _ => None,
    };
    let Some((items, row)) = longest else { return 0 };
    let others = batch.columns().iter().enumerate().filter(|(at, _)| *at != list);
    others.map(|(_, it)| value_bytes(&it.slice(row, 1))).sum::<usize>().saturating_mul(items)
}
