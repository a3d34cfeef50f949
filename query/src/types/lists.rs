//! One level of any of Arrow's list layouts.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::tensor::{list_parts, sql_name};

pub(super) struct Lists {
    pub len: usize,
    pub nulls: Option<NullBuffer>,
    /// The items of these rows alone, however the array was sliced.
    pub items: ArrayRef,
    bounds: Bounds,
}

enum Bounds {
    Fixed(usize),
    Offsets(Vec<usize>),
}

impl Lists {
    pub fn new(array: &dyn Array) -> Result<Self> {
        let (items, bounds) = match array.data_type() {
            DataType::FixedSizeList(..) => {
                let lists = array.as_fixed_size_list();
                let size = lists.value_length() as usize;
                (lists.values().slice(0, size * array.len()), Bounds::Fixed(size))
            }
            DataType::List(_) => rebased(array.as_list::<i32>()),
            DataType::LargeList(_) => rebased(array.as_list::<i64>()),
            DataType::ListView(item) | DataType::LargeListView(item) => {
                return Self::new(&cast(array, &DataType::LargeList(item.clone()))?);
            }
            other => return exec_err!("expected a list, not {}", sql_name(other)),
        };
        Ok(Self {
            len: array.len(),
            nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(),
            items,
            bounds,
        })
    }

    pub fn fixed_size(&self) -> Option<usize> {
        match self.bounds {
            Bounds::Fixed(size) => Some(size),
            Bounds::Offsets(_) => None,
        }
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Where the items of `rows` lie in `items`.
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        match &self.bounds {
            Bounds::Fixed(size) => rows.start * size..rows.end * size,
            Bounds::Offsets(offsets) => offsets[rows.start]..offsets[rows.end],
        }
    }

    pub fn range(&self, row: usize) -> Range<usize> {
        self.span(row..row + 1)
    }
}

fn rebased<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> (ArrayRef, Bounds) {
    let first = lists.offsets()[0].as_usize();
    let offsets: Vec<usize> =
        lists.offsets().iter().map(|offset| offset.as_usize() - first).collect();
    (lists.values().slice(first, offsets[lists.len()]), Bounds::Offsets(offsets))
}

/// The sizes of the first value of `array`, at each level of lists, without reading its numbers.
pub(crate) fn first_sizes(array: &ArrayRef) -> Result<Vec<usize>> {
    if array.is_empty() || list_parts(array.data_type()).is_none() {
        return Ok(Vec::new());
    }
    let lists = Lists::new(&array.slice(0, 1))?;
    Ok([vec![lists.items.len()], first_sizes(&lists.items)?].concat())
}
