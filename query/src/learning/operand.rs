//! Between Arrow columns and the constants of a tape.

use std::sync::Arc;

use bytemuck::cast_slice;
use compute_bridge::{Constant, FloatType, Owner, with_float};
use core_db::Chunk;
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{Tensors, convert, dense_column};

const READER: &str = "a loss";

/// A column of numbers, or of vectors or matrices of one shape. A matrix is one long row.
#[derive(Clone)]
pub(super) struct Operand {
    /// A NULL has its room, with any values.
    pub values: Arc<Constant>,
    pub shape: Shape,
    pub nulls: Option<NullBuffer>,
}

impl Operand {
    /// `parts` end to end, each with the chunk that it is, if it is stored.
    ///
    /// `None` if they differ in shape, have a NULL element, or have no value to tell the shape.
    pub fn new(
        parts: &[(ArrayRef, Option<Arc<Chunk>>)],
        float: FloatType,
        memory: &MemoryReservation,
    ) -> Result<Option<Self>> {
        with_float!(float, T => Self::pack::<T>(parts, memory))
    }

    fn pack<T: Real>(
        parts: &[(ArrayRef, Option<Arc<Chunk>>)],
        memory: &MemoryReservation,
    ) -> Result<Option<Self>> {
        let columns = parts
            .iter()
            .map(|(array, _)| Tensors::<T>::new(READER, array))
            .collect::<Result<Vec<_>>>()?;
        let mut shape =
            parts.first().and_then(|(array, _)| TensorType::of(array.data_type())?.shape.fixed());
        for column in &columns {
            let rows = if column.dense().is_some() { column.len().min(1) } else { column.len() };
            for row in 0..rows {
                match column.get(row) {
                    Ok(Some(value)) if *shape.get_or_insert(value.shape) == value.shape => {}
                    Ok(None) => {}
                    _ => return Ok(None),
                }
            }
        }
        let rows: usize = columns.iter().map(Tensors::len).sum();
        let Some(shape) = shape.filter(|shape| shape.len() > 0 && rows > 0) else {
            return Ok(None);
        };
        let (mut segments, mut valid) = (Vec::new(), Vec::new());
        for (column, (array, chunk)) in columns.iter().zip(parts).filter(|(it, _)| it.len() > 0) {
            let values = column.packed(shape.len(), memory)?.values.into_inner();
            let owner = chunk.clone().filter(|chunk| chunk.holds(&values));
            segments.push((values, owner.map(|chunk| chunk as Owner)));
            valid.push((array.len(), array.logical_nulls()));
        }
        let has_nulls =
            valid.iter().any(|(_, nulls)| nulls.as_ref().is_some_and(|it| it.null_count() > 0));
        let each = valid.iter().flat_map(|(len, nulls)| {
            (0..*len).map(move |row| nulls.as_ref().is_none_or(|it| it.is_valid(row)))
        });
        let values = Constant::stacked(T::FLOAT_TYPE, columns_of(shape), segments, None);
        Ok(Some(Self { values, shape, nulls: has_nulls.then(|| each.collect()) }))
    }

    /// Its values as a column of `data_type`. They are in one part.
    pub fn array(&self, data_type: &DataType) -> Result<ArrayRef> {
        let own = self.values.shape();
        let tensor = TensorType { dtype: own.float(), shape: self.shape.known() };
        let array = with_float!(tensor.dtype, T => {
            let values = cast_slice::<_, T>(self.values.bytes()).to_vec();
            dense_column::<T>(tensor, self.shape, own.rows, values.into(), self.nulls.clone())
        })?;
        convert(&array, data_type)
    }
}

/// The width of a value of `shape` on a tape, unless it is a scalar.
pub(super) fn columns_of(shape: Shape) -> Option<usize> {
    (shape != Shape::Scalar).then(|| shape.len())
}

/// The type of FLOAT or DOUBLE values, or of vectors or matrices of those.
pub(super) fn float_type(data_type: &DataType) -> Option<TensorType> {
    let mut element = data_type;
    while let Some((item, _)) = crate::types::tensor::list_parts(element) {
        element = item;
    }
    TensorType::of(data_type).filter(|_| element.is_floating())
}
