//! Where Arrow arrays keep their bytes.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, GenericListArray, OffsetSizeTrait, RecordBatch, make_array};
use arrow_schema::{ArrowError, DataType};

/// The size of the rows themselves, though they may be a slice of larger buffers.
pub fn row_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(value_bytes).sum()
}

/// The part of a value's size that its type fixes. Even a NULL takes this much.
pub fn least_bytes(data_type: &DataType) -> usize {
    match data_type {
        DataType::FixedSizeList(item, size) => {
            least_bytes(item.data_type()).saturating_mul(*size as usize)
        }
        DataType::Struct(fields) => {
            fields.iter().map(|field| least_bytes(field.data_type())).fold(0, usize::saturating_add)
        }
        DataType::FixedSizeBinary(size) => *size as usize,
        other => other.primitive_width().unwrap_or(1),
    }
}

/// One column's share of [`row_bytes`].
pub fn value_bytes(values: &ArrayRef) -> usize {
    let views = values.len() * size_of::<u128>();
    match values.data_type() {
        DataType::Utf8View => views + values.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => views + values.as_binary_view().total_buffer_bytes_used(),
        DataType::List(_) => list_bytes(values.as_list::<i32>()),
        DataType::LargeList(_) => list_bytes(values.as_list::<i64>()),
        DataType::FixedSizeList(..) => value_bytes(values.as_fixed_size_list().values()),
        DataType::Struct(_) => values.as_struct().columns().iter().map(value_bytes).sum(),
        _ => values
            .to_data()
            .get_slice_memory_size()
            .unwrap_or_else(|_| values.get_buffer_memory_size()),
    }
}

fn list_bytes<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> usize {
    let offsets = lists.value_offsets();
    let (start, end) = (offsets[0].as_usize(), offsets[lists.len()].as_usize());
    size_of_val(offsets) + value_bytes(&lists.values().slice(start, end - start))
}

/// A string view keeps the text of every row that it was filtered from, until that is dropped.
pub(crate) fn without_unused_text(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    fn has_views(data: &ArrayRef) -> bool {
        matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView)
            || data.to_data().child_data().iter().any(|child| has_views(&make_array(child.clone())))
    }
    Ok(match values.data_type() {
        DataType::Utf8View => Arc::new(values.as_string_view().gc()),
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        _ if has_views(values) => {
            let data = values.to_data();
            let children = data
                .child_data()
                .iter()
                .map(|child| Ok(without_unused_text(&make_array(child.clone()))?.to_data()))
                .collect::<Result<_, ArrowError>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => values.clone(),
    })
}

pub(crate) fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

/// Where a column of floats, vectors or matrices keeps its numbers.
pub(crate) fn float_addresses(column: &dyn Array) -> Option<Range<usize>> {
    match column.data_type() {
        DataType::Float32 | DataType::Float64 => {
            Some(addresses(column.to_data().buffers().first()?))
        }
        DataType::FixedSizeList(..) => float_addresses(column.as_fixed_size_list().values()),
        DataType::List(_) => float_addresses(column.as_list::<i32>().values()),
        DataType::LargeList(_) => float_addresses(column.as_list::<i64>().values()),
        _ => None,
    }
}
