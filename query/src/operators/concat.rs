//! Joins batches into one, on all threads.

use compute_bridge::graph::concatenated;
use datafusion::arrow::array::{Array, ArrayData, ArrayRef, make_array};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::ArrowNativeType;
use datafusion::common::Result;

/// Arrow's `concat`, which copies on one thread, but for plain numbers. Runs on the current rayon pool.
pub(super) fn column_of(parts: &[ArrayRef]) -> Result<ArrayRef> {
    let is_plain = parts.len() > 1 && parts.iter().all(|part| part.null_count() == 0);
    let values = match parts.first().and_then(|part| part.data_type().primitive_width()) {
        Some(4) if is_plain => values_of::<u32>(parts),
        Some(8) if is_plain => values_of::<u64>(parts),
        _ => return Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?),
    };
    let column = ArrayData::builder(parts[0].data_type().clone()).add_buffer(values);
    Ok(make_array(column.len(parts.iter().map(Array::len).sum()).build()?))
}

fn values_of<T: ArrowNativeType>(parts: &[ArrayRef]) -> Buffer {
    let parts = Vec::from_iter(parts.iter().map(Array::to_data));
    Buffer::from_vec(concatenated(&Vec::from_iter(
        parts.iter().map(|it| &it.buffer::<T>(0)[..it.len()]),
    )))
}
