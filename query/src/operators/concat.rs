//! Joins batches into one, on all threads, and without a copy if they are the slices of one.

use std::ptr::NonNull;
use std::sync::Arc;

use compute_bridge::graph::concatenated;
use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, FixedSizeListArray, RecordBatch, RecordBatchOptions,
    make_array,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, SchemaRef};
use datafusion::common::Result;
use rayon::prelude::*;

/// Runs on the current rayon pool.
pub(super) fn batch_of(schema: &SchemaRef, parts: &[RecordBatch]) -> Result<RecordBatch> {
    if parts.is_empty() {
        return Ok(RecordBatch::new_empty(schema.clone()));
    }
    let column = |at| column_of(&Vec::from_iter(parts.iter().map(|it| it.column(at).clone())));
    let columns = (0..schema.fields().len()).into_par_iter().map(column).collect::<Result<_>>()?;
    let length = RecordBatchOptions::new()
        .with_row_count(Some(parts.iter().map(RecordBatch::num_rows).sum()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &length)?)
}

/// Arrow's `concat`, which copies on one thread, but for numbers, vectors and matrices that have no NULL.
/// Runs on the current rayon pool.
pub(super) fn column_of(parts: &[ArrayRef]) -> Result<ArrayRef> {
    let is_plain = parts.len() > 1 && parts.iter().all(|part| part.null_count() == 0);
    let data_type = parts.first().filter(|_| is_plain).map(|part| part.data_type());
    let values = match data_type.map(|it| (it, it.primitive_width())) {
        Some((DataType::FixedSizeList(item, size @ 1..), _)) => {
            let items =
                Vec::from_iter(parts.iter().map(|it| it.as_fixed_size_list().values().clone()));
            return Ok(Arc::new(FixedSizeListArray::try_new(
                item.clone(),
                *size,
                column_of(&items)?,
                None,
            )?));
        }
        Some((_, Some(4))) => values_of::<u32>(parts),
        Some((_, Some(8))) => values_of::<u64>(parts),
        _ => return Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?),
    };
    let column = ArrayData::builder(parts[0].data_type().clone()).add_buffer(values);
    Ok(make_array(column.len(parts.iter().map(Array::len).sum()).build()?))
}

fn values_of<T: ArrowNativeType>(parts: &[ArrayRef]) -> Buffer {
    let parts = Vec::from_iter(parts.iter().map(Array::to_data));
    let values = Vec::from_iter(parts.iter().map(|it| &it.buffer::<T>(0)[..it.len()]));
    let whole = &parts[0].buffers()[0];
    let is_of_whole = parts.iter().all(|it| it.buffers()[0].data_ptr() == whole.data_ptr());
    if !is_of_whole || !values.windows(2).all(|it| it[0].as_ptr_range().end == it[1].as_ptr()) {
        return Buffer::from_vec(concatenated(&values));
    }
    let offset = values[0].as_ptr().addr() - whole.data_ptr().addr().get();
    let bytes = values.iter().map(|it| size_of_val(*it)).sum();
    // SAFETY: the values lie end to end from `offset` on, in allocations that start together, and that `parts` keep alive.
    unsafe {
        let start: NonNull<u8> = whole.data_ptr().add(offset);
        Buffer::from_custom_allocation(
            start,
            bytes,
            Arc::new(Vec::from_iter(parts.iter().map(|it| it.buffers()[0].clone()))),
        )
    }
}
