//! Functions that tell the shape of a vector or matrix, or arrange its elements in another.

use std::sync::Arc;

use compute_bridge::{Function, Operand, with_float};
use datafusion::arrow::array::{
    ArrayRef, Int64Array, Int64Builder, ListArray, ListBuilder, PrimitiveArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Result, exec_err};

use super::manual::Entry;
use super::simple::{Accepts, Call, Definition, Planned};
use crate::types::tensor::{Real, Shape, TensorType};
use crate::types::{Tensors, build_column};

pub(super) const TRANSPOSE: &str = "transpose";

/// A definition's `compute`, from a function that is generic over the input's precision.
macro_rules! in_input_precision {
    ($function:ident) => {
        |call| with_float!(call.input_type()?.dtype, T => $function::<T>(call))
    };
}

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "transpose(m)",
        about: "The transpose. A vector is its own.",
        example: "SELECT transpose([[1, 2, 3]]) AS m",
    },
    Entry {
        call: "diag(x)",
        about: "The square matrix with a vector on its diagonal, or the diagonal of a matrix.",
        example: "SELECT diag([1, 2]) AS m",
    },
    Entry {
        call: "outer_product(a, b)",
        about: "The matrix with `a[i] * b[j]` in row i and column j.",
        example: "SELECT outer_product([1, 2], [1, 10]) AS m",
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
        name: TRANSPOSE,
        parameters: &[("m", Accepts::VectorOrMatrix)],
        returns: |Planned { input, .. }| {
            Ok(TensorType { shape: input.shape.transposed(), ..input }.data_type())
        },
        compute: in_input_precision!(transpose),
    },
    Definition {
        name: "diag",
        parameters: &[("x", Accepts::VectorOrMatrix)],
        returns: |Planned { input, .. }| {
            TensorType { shape: diagonal_shape(input.shape), ..input }.checked_data_type()
        },
        compute: in_input_precision!(diag),
    },
    Definition {
        name: "outer_product",
        parameters: &[("a", Accepts::Vector), ("b", Accepts::Vector)],
        returns: |Planned { input, last, .. }| {
            let [rows, columns] = [input, last].map(|v| v.shape.sizes().pop().flatten());
            let dtype = TensorType::widest([input, last]);
            TensorType { dtype, shape: Shape::Matrix(rows, columns) }.checked_data_type()
        },
        compute: |call| with_float!(call.result_type()?.dtype, T => outer_product::<T>(call)),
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

fn transpose<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    /// Bands of this many rows keep both the reads and the writes in cache.
    const BAND: usize = 32;
    call.map_input::<T>(Shape::transposed, |m, out| {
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

/// An open size is `None`, which is less than any other.
fn diagonal_shape<N: Copy + Ord>(shape: Shape<N>) -> Shape<N> {
    match shape {
        Shape::Scalar => Shape::Scalar,
        Shape::Vector(len) => Shape::Matrix(len, len),
        Shape::Matrix(rows, columns) => Shape::Vector(rows.min(columns)),
    }
}

fn diag<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    call.map_input::<T>(diagonal_shape, |x, out| {
        let copy = |(slot, value): (&mut T, &T)| *slot = *value;
        match x.shape {
            Shape::Matrix(_, columns) => {
                out.iter_mut().zip(x.values.iter().step_by(columns + 1)).for_each(copy)
            }
            _ => out.iter_mut().step_by(x.values.len() + 1).zip(x.values).for_each(copy),
        }
    })
}

fn outer_product<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    let (a, b) = (call.input::<T>()?, Tensors::<T>::of_argument(call.name, &call.arguments[1])?);
    let pair = |row| -> Result<_> { Ok(a.get(row)?.zip(b.get(row)?)) };
    let shape = |row| Ok(pair(row)?.map(|(a, b)| Shape::Matrix(a.values.len(), b.values.len())));
    build_column(call.result_type()?, (0..call.rows).map(shape), |row, out| {
        if let Some((a, b)) = pair(row)? {
            for (out, &factor) in out.chunks_mut(b.values.len().max(1)).zip(a.values) {
                Function::Multiply.apply(Operand::All(factor), Operand::Each(b.values), out);
            }
        }
        Ok(())
    })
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
