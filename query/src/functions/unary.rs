//! Functions of one vector or matrix.

use std::sync::Arc;

use compute_bridge::with_float;
use datafusion::arrow::array::{
    ArrayRef, Int64Array, Int64Builder, ListArray, ListBuilder, PrimitiveArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::manual::Entry;
use super::simple::{Accepts, Call, Definition, Planned};
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{Tensor, build_column};

pub(crate) const RELU: &str = "relu";
pub(super) const TRANSPOSE: &str = "transpose";

/// A definition's `compute`, from a function that is generic over the input's precision.
macro_rules! in_input_precision {
    ($function:ident) => {
        |call| with_float!(call.input_type()?.dtype, T => $function::<T>(call))
    };
}

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "norm(x)",
        about: "The Euclidean or Frobenius norm, in x's element type, with no overflow or underflow on the way.",
        example: "SELECT norm([3, 4]) AS length",
    },
    Entry {
        call: "transpose(m)",
        about: "The transpose. A vector is its own.",
        example: "SELECT transpose([[1, 2, 3]]) AS m",
    },
    Entry {
        call: "relu(x)",
        about: "x, with 0 for each negative element.",
        example: "SELECT relu([-1, 2]) AS v",
    },
    Entry {
        call: "softmax(v)",
        about: "Shares that grow with the exponential of each element and add up to 1, in v's type.",
        example: "SELECT softmax([1000, 1000]) AS shares",
    },
    Entry {
        call: "argmax(v)",
        about: "The position of the first largest element, or of the first NaN. An empty vector is an error.",
        example: "SELECT argmax([2, 7, 7]) AS position",
    },
    Entry {
        call: "shape(x)",
        about: "`[n]` or `[rows, columns]`.",
        example: "SELECT shape([[1, 2, 3]]) AS sizes",
    },
    Entry {
        call: "entries(m)",
        about: "A list of `{i, j, v}`, row by row, for `unnest`.",
        example: "SELECT unnest(entries([[5, 6]])) AS cell",
    },
];

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        name: "norm",
        parameters: &[("x", Accepts::VectorOrMatrix)],
        returns: |call| Ok(call.input.element_type()),
        compute: in_input_precision!(norm),
    },
    Definition {
        name: TRANSPOSE,
        parameters: &[("m", Accepts::VectorOrMatrix)],
        returns: |Planned { input, .. }| {
            Ok(TensorType { shape: input.shape.transposed(), ..input }.data_type())
        },
        compute: in_input_precision!(transpose),
    },
    Definition {
        name: RELU,
        parameters: &[("x", Accepts::VectorOrMatrix)],
        returns: |call| Ok(call.input.data_type()),
        compute: in_input_precision!(relu),
    },
    Definition {
        name: "softmax",
        parameters: &[("v", Accepts::Vector)],
        returns: |call| Ok(call.input.data_type()),
        compute: in_input_precision!(softmax),
    },
    Definition {
        name: "argmax",
        parameters: &[("v", Accepts::Vector)],
        returns: |_| Ok(DataType::Int64),
        compute: in_input_precision!(argmax),
    },
    Definition {
        name: "shape",
        parameters: &[("x", Accepts::VectorOrMatrix)],
        returns: |_| Ok(DataType::new_list(DataType::Int64, true)),
        compute: in_input_precision!(shape),
    },
    Definition {
        name: "entries",
        parameters: &[("m", Accepts::Matrix)],
        returns: |call| Ok(DataType::new_list(DataType::Struct(entry_fields(call.input)), true)),
        compute: in_input_precision!(entries),
    },
];

/// Makes a tensor of `reshape`d size from each input that is not NULL.
fn map_tensors<T: Real>(
    call: &Call<'_>,
    reshape: fn(Shape) -> Shape,
    fill: impl Fn(Tensor<'_, T>, &mut [T]),
) -> Result<ArrayRef> {
    let input = call.input::<T>()?;
    let shapes = (0..call.rows).map(|row| Ok(input.get(row)?.map(|tensor| reshape(tensor.shape))));
    build_column(call.result_type()?, shapes, |row, out| {
        input.get(row)?.into_iter().for_each(|tensor| fill(tensor, out));
        Ok(())
    })
}

fn norm<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    map_tensors::<T>(
        call,
        |_| Shape::Scalar,
        |x, out| out[0] = T::rounded(compute_bridge::norm(x.values)).canonical(),
    )
}

fn transpose<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    /// Bands of this many rows keep both the reads and the writes in cache.
    const BAND: usize = 32;
    map_tensors::<T>(call, Shape::transposed, |m, out| {
        let Shape::Matrix(rows, columns) = m.shape else { return out.copy_from_slice(m.values) };
        for first in (0..rows).step_by(BAND) {
            for column in 0..columns {
                for row in first..rows.min(first + BAND) {
                    out[column * rows + row] = m.values[row * columns + column];
                }
            }
        }
    })
}

fn relu<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    map_tensors::<T>(
        call,
        |shape| shape,
        |x, out| {
            for (slot, &value) in out.iter_mut().zip(x.values) {
                *slot = if value < T::zero() { T::zero() } else { value.canonical() };
            }
        },
    )
}

fn softmax<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    map_tensors::<T>(
        call,
        |shape| shape,
        |v, out| {
            let largest = v.values.iter().copied().fold(T::neg_infinity(), T::max);
            out.iter_mut().zip(v.values).for_each(|(slot, &value)| *slot = (value - largest).exp());
            let total = T::rounded(out.iter().map(|value| value.widened()).sum());
            out.iter_mut().for_each(|value| *value = (*value / total).canonical());
        },
    )
}

/// The first of the largest. NaN counts as larger than any number.
fn argmax<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    let input = call.input::<T>()?;
    let position = |v: Tensor<'_, T>| {
        let beats = |value: T, best: T| value > best || (value.is_nan() && !best.is_nan());
        let best = (1..)
            .zip(v.values)
            .reduce(|best, next| if beats(*next.1, *best.1) { next } else { best });
        best.map(|(position, _)| position)
            .ok_or_else(|| exec_datafusion_err!("argmax: the vector is empty"))
    };
    let positions = (0..call.rows).map(|row| input.get(row)?.map(position).transpose());
    Ok(Arc::new(positions.collect::<Result<Int64Array>>()?))
}

fn shape<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    let input = call.input::<T>()?;
    let mut shapes = ListBuilder::new(Int64Builder::new());
    for row in 0..call.rows {
        shapes.append_option(
            input.get(row)?.map(|x| x.shape.sizes().into_iter().map(|size| Some(size as i64))),
        );
    }
    Ok(Arc::new(shapes.finish()))
}

fn entry_fields(matrix: TensorType) -> Fields {
    [("i", DataType::Int64), ("j", DataType::Int64), ("v", matrix.element_type())]
        .into_iter()
        .map(|(name, data_type)| Field::new(name, data_type, true))
        .collect()
}

fn entries<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    let input = call.input::<T>()?;
    let matrices = (0..call.rows).map(|row| input.get(row)).collect::<Result<Vec<_>>>()?;
    let lens = matrices.iter().map(|matrix| matrix.map_or(0, |matrix| matrix.values.len()));
    if i32::try_from(lens.clone().sum::<usize>()).is_err() {
        return exec_err!("entries: one batch of matrices has more than {} entries", i32::MAX);
    }
    let (mut i, mut j, mut v) = (Vec::new(), Vec::new(), Vec::new());
    for matrix in matrices.iter().flatten() {
        if let Shape::Matrix(rows, columns) = matrix.shape.map(|size| size as i64) {
            i.extend((1..=rows).flat_map(|row| (1..=columns).map(move |_| row)));
            j.extend((1..=rows).flat_map(|_| 1..=columns));
            v.extend_from_slice(matrix.values);
        }
    }
    let fields = entry_fields(call.input_type()?);
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(i)),
        Arc::new(Int64Array::from(j)),
        Arc::new(PrimitiveArray::<T::Arrow>::new(v.into(), None)),
    ];
    let item = Arc::new(Field::new_list_field(DataType::Struct(fields.clone()), true));
    let triples = Arc::new(StructArray::try_new(fields, columns, None)?);
    let nulls: NullBuffer = matrices.iter().map(Option::is_some).collect();
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(lens), triples, Some(nulls))?))
}
