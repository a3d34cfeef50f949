//! Functions of all the elements of one vector. [`RowFunction`] defines their values.

use std::sync::Arc;

use compute_bridge::{RowFunction, with_float};
use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::manual::Entry;
use super::simple::{Accepts, Call, Definition, Planned};
use crate::types::tensor::{Real, Shape};
use crate::types::{Tensor, build_column};

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "norm(x)",
        about: "The Euclidean or Frobenius norm, in x's element type, with no overflow or underflow on the way.",
        example: "SELECT norm([3, 4]) AS length",
    },
    Entry {
        call: "normalize(v)",
        about: "v over its norm, or NULL if that is 0.",
        example: "SELECT normalize([3, 4]) AS unit",
    },
    Entry {
        call: "softmax(v)",
        about: "Shares that grow with the exponential of each element and add up to 1, in v's type.",
        example: "SELECT softmax([1000, 1000]) AS shares",
    },
    Entry {
        call: "log_softmax(v)",
        about: "The logarithms of those shares, even of one that is too small to hold.",
        example: "SELECT log_softmax([0, 1000]) AS logarithms",
    },
    Entry {
        call: "argmax(v)",
        about: "The position of the first largest element, or of the first NaN. An empty vector is an error.",
        example: "SELECT argmax([2, 7, 7]) AS position",
    },
    Entry {
        call: "argmin(v)",
        about: "The position of the first least element, or of the first NaN. An empty vector is an error.",
        example: "SELECT argmin([7, 2, 2]) AS position",
    },
    Entry {
        call: "array_sum(v)",
        about: "The sum of the elements, in their type. Like the next three, it is DataFusion's function, which skips NULLs, for any list but a `FLOAT[n]` or `DOUBLE[n]`.",
        example: "SELECT array_sum([1, 2, 6]::FLOAT[3]) AS total",
    },
    Entry {
        call: "array_avg(v)",
        about: "The mean of the elements.",
        example: "SELECT array_avg([1, 2, 6]::FLOAT[3]) AS mean",
    },
    Entry {
        call: "array_min(v)",
        about: "The least element. NaN is above every number.",
        example: "SELECT array_min([1, 2, 6]::FLOAT[3]) AS least",
    },
    Entry {
        call: "array_max(v)",
        about: "The greatest element.",
        example: "SELECT array_max([1, 2, 6]::FLOAT[3]) AS greatest",
    },
];

/// The definition of a [`RowFunction`] that gives a `number`, a `position` or a `vector`.
macro_rules! define {
    ($Function:ident($parameter:literal: $accepts:ident) -> $result:ident: $returns:expr) => {
        Definition {
            name: RowFunction::$Function.name(),
            parameters: &[($parameter, Accepts::$accepts)],
            returns: $returns,
            compute: |call| {
                with_float!(call.input_type()?.dtype, T => $result::<T>(RowFunction::$Function, call))
            },
        }
    };
}

const ELEMENT: fn(Planned) -> Result<DataType> = |call| Ok(call.input.element_type());
const SAME: fn(Planned) -> Result<DataType> = |call| Ok(call.input.data_type());
const BIGINT: fn(Planned) -> Result<DataType> = |_| Ok(DataType::Int64);

pub(super) const FUNCTIONS: &[Definition] = &[
    define!(Norm("x": VectorOrMatrix) -> number: ELEMENT),
    define!(Normalize("v": Vector) -> vector: SAME),
    define!(Softmax("v": Vector) -> vector: SAME),
    define!(LogSoftmax("v": Vector) -> vector: SAME),
    define!(ArgMax("v": Vector) -> position: BIGINT),
    define!(ArgMin("v": Vector) -> position: BIGINT),
];

/// DataFusion has these too, for lists of any kind.
pub(super) const SHARED_FUNCTIONS: &[Definition] = &[
    define!(Sum("v": Vector) -> number: ELEMENT),
    define!(Mean("v": Vector) -> number: ELEMENT),
    define!(Min("v": Vector) -> number: ELEMENT),
    define!(Max("v": Vector) -> number: ELEMENT),
];

fn number<T: Real>(function: RowFunction, call: &Call<'_>) -> Result<ArrayRef> {
    call.map_input::<T>(|_| Shape::Scalar, |x, out| out[0] = T::rounded(function.reduce(x.values)))
}

fn vector<T: Real>(function: RowFunction, call: &Call<'_>) -> Result<ArrayRef> {
    let input = call.input::<T>()?;
    let has_value = |v: &Tensor<'_, T>| {
        function != RowFunction::Normalize || v.values.iter().any(|value| !value.is_zero())
    };
    let shapes = (0..call.rows).map(|row| Ok(input.get(row)?.filter(has_value).map(|v| v.shape)));
    build_column(call.result_type()?, shapes, |row, out| {
        input.get(row)?.into_iter().for_each(|v| function.transform(v.values, out));
        Ok(())
    })
}

fn position<T: Real>(function: RowFunction, call: &Call<'_>) -> Result<ArrayRef> {
    let input = call.input::<T>()?;
    let position = |v: Tensor<'_, T>| match v.values {
        [] => exec_err!("{}: the vector is empty", call.name),
        values => Ok(function.reduce(values) as i64),
    };
    let positions = (0..call.rows).map(|row| input.get(row)?.map(position).transpose());
    Ok(Arc::new(positions.collect::<Result<Int64Array>>()?))
}
