//! Arrays of one to three axes. Only the stencil computes with three.

use compute_bridge::{FloatType, with_float};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType};
use datafusion::common::{Result, exec_err};

use super::build::{item_field, list_array};
use super::convert;
use super::lists::Lists;
use super::tensor::{Real, Shape, TensorType, list_parts};

/// Its precision, and the sizes that are fixed.
pub(crate) struct GridType {
    pub dtype: FloatType,
    pub sizes: Vec<Option<usize>>,
}

impl GridType {
    pub fn of(data_type: &DataType) -> Option<Self> {
        let (layer, size) = list_parts(data_type)?;
        let TensorType { dtype, shape } = TensorType::of(layer)?;
        Some(Self { dtype, sizes: [vec![size], shape.sizes()].concat() })
    }

    pub fn data_type(&self) -> DataType {
        let element = with_float!(self.dtype, T => <T as Real>::Arrow::DATA_TYPE);
        self.sizes.iter().rfold(element, |inner, size| {
            match size.and_then(|it| i32::try_from(it).ok()) {
                Some(size @ 1..) => DataType::new_fixed_size_list(inner, size, true),
                _ => DataType::new_list(inner, true),
            }
        })
    }
}

pub(crate) struct GridValue<T: Real> {
    pub sizes: Vec<usize>,
    pub values: ScalarBuffer<T>,
}

impl<T: Real> GridValue<T> {
    /// The one value of `cell`, unless it is NULL. An error starts with `name`.
    pub fn of(cell: &ArrayRef, name: &str) -> Result<Option<Self>> {
        let (mut sizes, mut items) = (Vec::new(), cell.clone());
        if items.logical_null_count() > 0 {
            return Ok(None);
        }
        while list_parts(items.data_type()).is_some() {
            let lists = Lists::new(&items)?;
            let size = if lists.len == 0 { 0 } else { lists.range(0).len() };
            if lists.items.logical_null_count() > 0 {
                return exec_err!("{name} has a NULL element");
            } else if let Some(other) =
                (0..lists.len).map(|it| lists.range(it).len()).find(|&it| it != size)
            {
                return exec_err!("{name} is ragged: it has lists of {size} and of {other}");
            }
            sizes.push(size);
            items = lists.items;
        }
        Shape::Vector(items.len()).within_limit()?;
        let values =
            convert(&items, &T::Arrow::DATA_TYPE)?.as_primitive::<T::Arrow>().values().clone();
        Ok(Some(Self { sizes, values }))
    }

    /// A column of just this value.
    pub fn into_column(self, data_type: &DataType) -> Result<ArrayRef> {
        fn nested(
            data_type: &DataType,
            lists: usize,
            sizes: &[usize],
            values: ArrayRef,
        ) -> Result<ArrayRef> {
            let Some((item, (&size, inner))) = item_field(data_type).zip(sizes.split_first())
            else {
                return Ok(values);
            };
            let items = nested(item.data_type(), lists * size, inner, values)?;
            list_array(data_type, std::iter::repeat_n(size, lists), items, None)
        }
        nested(
            data_type,
            1,
            &self.sizes,
            std::sync::Arc::new(PrimitiveArray::<T::Arrow>::new(self.values, None)),
        )
    }
}
