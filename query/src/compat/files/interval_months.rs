//! Arrow reads a Parquet INTERVAL without its months.
//!
//! <https://github.com/apache/arrow-rs/blob/59.0.0/parquet/src/arrow/array_reader/fixed_len_byte_array.rs>

use datafusion::arrow::datatypes::{DataType, IntervalUnit, Schema};
use datafusion::common::{Result, plan_err};

pub(super) fn refuse(read: &Schema) -> Result<()> {
    let loses_months = DataType::Interval(IntervalUnit::DayTime);
    match read.flattened_fields().into_iter().find(|it| *it.data_type() == loses_months) {
        Some(field) => plan_err!(
            "the Parquet INTERVAL column {} cannot be read whole; leave it out, or write it as text",
            field.name()
        ),
        None => Ok(()),
    }
}
