//! The least and greatest value in each stretch of a column, by which scans skip rows.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type};
use arrow_array::{
    Array, ArrayAccessor, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, PrimitiveArray,
    UInt64Array, downcast_primitive_array,
};
use arrow_schema::DataType;
use arrow_select::take::take;

use crate::Result;
use crate::layout::without_unused_text;

/// A segment is cut into zones of this many rows, but for the last.
pub const ZONE_ROWS: usize = 8192;
/// A longer string is not worth keeping as a bound.
const LONGEST_BOUND_BYTES: usize = 256;

/// A least and a greatest value for each zone. NULL means unknown.
#[derive(Debug, Clone)]
pub struct Bounds(
    /// The least values, then the greatest.
    pub(crate) ArrayRef,
);

impl Bounds {
    /// Whether columns of this type have bounds.
    pub fn exist_for(data_type: &DataType) -> bool {
        use DataType::*;
        match data_type {
            Interval(_) => false,
            Utf8 | LargeUtf8 | Utf8View => true,
            other => other.is_primitive(),
        }
    }

    pub(crate) fn of(values: &dyn Array) -> Result<Option<Self>> {
        if !Self::exist_for(values.data_type()) {
            return Ok(None);
        }
        let (is_less, is_short) =
            (|a: &str, b: &str| a < b, |text: &str| text.len() <= LONGEST_BOUND_BYTES);
        // Floats are in their total order, so a zone with a NaN has one as a bound.
        let rows = downcast_primitive_array!(
            values => extreme_rows(values, |a, b| a.is_lt(b), |_| true),
            DataType::Utf8 => extreme_rows(values.as_string::<i32>(), is_less, is_short),
            DataType::LargeUtf8 => extreme_rows(values.as_string::<i64>(), is_less, is_short),
            DataType::Utf8View => extreme_rows(values.as_string_view(), is_less, is_short),
            _ => return Ok(None),
        );
        Ok(Some(Self(without_unused_text(&take(values, &rows, None)?)?)))
    }

    /// For each zone, a value that none in it is below.
    pub fn least(&self) -> ArrayRef {
        self.side(0)
    }

    /// For each zone, a value that none in it is above.
    pub fn greatest(&self) -> ArrayRef {
        self.side(1)
    }

    fn side(&self, side: usize) -> ArrayRef {
        let zones = self.0.len() / 2;
        let sides = match self.0.data_type() {
            DataType::Float16 => without_nan(self.0.as_primitive::<Float16Type>()),
            DataType::Float32 => without_nan(self.0.as_primitive::<Float32Type>()),
            DataType::Float64 => without_nan(self.0.as_primitive::<Float64Type>()),
            _ => self.0.clone(),
        };
        sides.slice(side * zones, zones)
    }
}

/// To SQL all NaNs are one value above every number, but the total order puts those with a sign bit
/// first. So no NaN serves as a bound, and a zone that starts with one has no known top.
fn without_nan<T: ArrowPrimitiveType>(sides: &PrimitiveArray<T>) -> ArrayRef {
    let is_number = |at: usize| sides.value(at).partial_cmp(&sides.value(at)).is_some();
    let holds = |at: usize| is_number(at) && is_number(at % (sides.len() / 2));
    let bounds = sides.iter().enumerate().map(|(at, bound)| bound.filter(|_| holds(at)));
    Arc::new(PrimitiveArray::<T>::from_iter(bounds))
}

fn extreme_rows<T: Copy>(
    values: impl ArrayAccessor<Item = T>,
    is_less: impl Fn(T, T) -> bool,
    is_worth_keeping: impl Fn(T) -> bool,
) -> UInt64Array {
    let (mut least, mut greatest) = (Vec::new(), Vec::new());
    for start in (0..values.len()).step_by(ZONE_ROWS) {
        let rows = (start..values.len().min(start + ZONE_ROWS)).filter(|&row| values.is_valid(row));
        let extremes =
            rows.map(|row| [(row, values.value(row)); 2]).reduce(|[low, high], [new, _]| {
                [
                    if is_less(new.1, low.1) { new } else { low },
                    if is_less(high.1, new.1) { new } else { high },
                ]
            });
        least.push(extremes.map(|[low, _]| low));
        greatest.push(extremes.map(|[_, high]| high));
    }
    let kept = |(row, value): (usize, T)| is_worth_keeping(value).then_some(row as u64);
    least.into_iter().chain(greatest).map(|extreme| extreme.and_then(kept)).collect()
}
