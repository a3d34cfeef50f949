//! Arrow arrays from slices.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use compute_bridge::{HostBuffer, Scalar};
use datafusion::arrow::array::{ArrayRef, FixedSizeListArray, ListArray, PrimitiveArray};
use datafusion::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err};

use super::room::check_room;
use super::tensor::{Real, Shape, TensorType};

/// A column of `tensor_type` with a row for each of `shapes`, where `None` is NULL.
///
/// `fill` is given each other row's number and its values, which start as zeros.
pub(crate) fn build_column<T: Real>(
    tensor_type: TensorType,
    shapes: impl IntoIterator<Item = Result<Option<Shape>>>,
    mut fill: impl FnMut(usize, &mut [T]) -> Result<()>,
) -> Result<ArrayRef> {
    let shapes = shapes
        .into_iter()
        .map(|shape| shape?.map(Shape::within_limit).transpose())
        .collect::<Result<Vec<_>>>()?;
    // In a fixed-size list even a NULL takes room.
    let null_shape = tensor_type.shape.map(|size| size.unwrap_or(0));
    let stored_shapes = shapes.iter().map(|shape| shape.unwrap_or(null_shape));
    let total: usize = stored_shapes.clone().map(Shape::len).sum();
    let mut values = room_for::<T>(total)?;
    for (row, stored) in stored_shapes.clone().enumerate() {
        let start = values.len();
        values.resize(start + stored.len(), T::zero());
        if shapes[row].is_some() {
            fill(row, &mut values[start..])?;
        }
    }
    let nulls = shapes.contains(&None).then(|| shapes.iter().map(Option::is_some).collect());
    assemble(tensor_type, stored_shapes, values.into(), nulls)
}

/// An empty list with room for the `total` values of a column.
pub(crate) fn room_for<T: Real>(total: usize) -> Result<Vec<T>> {
    check_room("a column of vectors or matrices", total.saturating_mul(size_of::<T>()))?;
    let mut values = Vec::new();
    values
        .try_reserve_exact(total)
        .map_err(|_| exec_datafusion_err!("cannot allocate {total} {} values", T::DTYPE))?;
    Ok(values)
}

/// A column of `rows` values of one `shape`, without a copy.
pub(crate) fn dense_column<T: Real>(
    tensor_type: TensorType,
    shape: Shape,
    rows: usize,
    values: ScalarBuffer<T>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    assemble(tensor_type, std::iter::repeat_n(shape, rows), values, nulls)
}

fn assemble<T: Real>(
    tensor_type: TensorType,
    shapes: impl Iterator<Item = Shape> + Clone,
    values: ScalarBuffer<T>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let data_type = tensor_type.data_type();
    let Some(item) = item_field(&data_type) else {
        return Ok(Arc::new(PrimitiveArray::<T::Arrow>::try_new(values, nulls)?));
    };
    let mut items: ArrayRef = Arc::new(PrimitiveArray::<T::Arrow>::try_new(values, None)?);
    let rows_and_columns = shapes.map(|shape| match shape {
        Shape::Matrix(rows, columns) => (rows, columns),
        vector => (vector.len(), 1),
    });
    if item_field(item.data_type()).is_some() {
        let lens =
            rows_and_columns.clone().flat_map(|(rows, columns)| std::iter::repeat_n(columns, rows));
        items = list_array(item.data_type(), lens, items, None)?;
    }
    list_array(&data_type, rows_and_columns.map(|(rows, _)| rows), items, nulls)
}

pub(super) fn item_field(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::FixedSizeList(item, _) | DataType::List(item) => Some(item),
        _ => None,
    }
}

/// Groups `items` into lists of `lens`, as a `List` or `FixedSizeList` of `data_type`.
pub(super) fn list_array(
    data_type: &DataType,
    lens: impl Iterator<Item = usize>,
    items: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::FixedSizeList(item, size) => {
            Arc::new(FixedSizeListArray::try_new(item.clone(), *size, items, nulls)?)
        }
        DataType::List(item) if i32::try_from(items.len()).is_ok() => Arc::new(ListArray::try_new(
            item.clone(),
            OffsetBuffer::from_lengths(lens),
            items,
            nulls,
        )?),
        _ => {
            return exec_err!(
                "{} values are too many for one batch of lists; CAST them to a fixed size",
                items.len()
            );
        }
    })
}

/// Lends a kernel's result to Arrow. Its memory returns to the bridge with the last array.
pub(crate) fn shared_buffer<T: Scalar + ArrowNativeType>(values: HostBuffer<T>) -> ScalarBuffer<T> {
    let owner = Arc::new(AssertUnwindSafe(values));
    let start = NonNull::from(&owner[..]).cast();
    let bytes = size_of_val(&owner[..]);
    // SAFETY: `start` and `bytes` describe the values of `owner`, which the buffer keeps alive.
    // They lie outside it and so never move, and nothing can write through the `Arc`.
    unsafe { Buffer::from_custom_allocation(start, bytes, owner) }.into()
}

/// `values` as one SQL vector, without a copy.
pub fn vector_value<T: Real>(values: Vec<T>) -> Result<ScalarValue> {
    scalar_value(Shape::Vector(values.len()), values)
}

/// Row-major `values` as one SQL matrix, without a copy.
pub fn matrix_value<T: Real>(values: Vec<T>, rows: usize, columns: usize) -> Result<ScalarValue> {
    scalar_value(Shape::Matrix(rows, columns), values)
}

fn scalar_value<T: Real>(shape: Shape, values: Vec<T>) -> Result<ScalarValue> {
    if shape.within_limit()?.len() != values.len() {
        return exec_err!("{} values do not fill the shape {shape}", values.len());
    }
    let column = dense_column(
        TensorType { dtype: T::FLOAT_TYPE, shape: shape.known() },
        shape,
        1,
        values.into(),
        None,
    )?;
    ScalarValue::try_from_array(&column, 0)
}
