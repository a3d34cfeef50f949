//! `reshape(x, sizes)`, whose type follows from the sizes that are literals.

use compute_bridge::with_float;
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, internal_err, plan_err};
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::manual::Entry;
use super::overload::{Arguments, Overload};
use crate::exprs::for_rows;
use crate::types::tensor::{Real, Shape, TensorType, list_parts, sql_names};
use crate::types::{Tensors, build_column, convert};

pub(crate) const RESHAPE: &str = "reshape";

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "reshape(x, sizes)",
    about: "The elements of x, row by row, in the shape `[n]` or `[rows, columns]`. One size may be -1, for what is left. A list of sizes that is not written out must have two.",
    example: "SELECT reshape([1, 2, 3, 4], [2, -1]) AS m",
}];

/// A list of sizes that is written out arrives as one argument for each.
pub(super) fn overload() -> Overload {
    Overload::new(RESHAPE, |arguments| {
        let Arguments { mut exprs, types } =
            arguments.read_text(|_, at| (at == 0).then_some(Shape::Vector(None)));
        let is_size = |it: &DataType| it.is_integer() || it.is_null();
        let input =
            types.first().filter(|it| it.is_list() || it.is_null()).and_then(TensorType::of);
        let (input, rank, is_written) = match (input, types.get(1..).unwrap_or_default()) {
            (Some(input), sizes @ ([_] | [_, _])) if sizes.iter().all(is_size) => {
                (input, sizes.len(), true)
            }
            (Some(input), [sizes]) if list_parts(sizes).is_some_and(|(item, _)| is_size(item)) => {
                (input, list_parts(sizes).and_then(|(_, len)| len).unwrap_or(2), false)
            }
            _ => {
                return plan_err!(
                    "reshape(x, sizes) takes a vector or a matrix and one or two sizes, not ({})",
                    sql_names(&types)
                );
            }
        };
        let literal = |size: &Expr| match size.as_literal()? {
            ScalarValue::Int64(size) => *size,
            _ => None,
        };
        let sizes: Option<Vec<_>> = exprs[1..].iter().map(literal).collect();
        let shape = match (sizes, input.shape.fixed().filter(|&it| it != Shape::Scalar)) {
            (Some(sizes), Some(from)) => fitted_shape(from, &sizes, rank)?.known(),
            (sizes, _) => {
                let size = |at: usize| usize::try_from(sizes.as_ref()?[at]).ok();
                if rank == 1 { Shape::Vector(size(0)) } else { Shape::Matrix(size(0), size(1)) }
            }
        };
        if is_written {
            let sizes = make_array(exprs.split_off(1));
            exprs.push(sizes);
        }
        let result = TensorType { shape, ..input };
        Ok(ScalarUDF::from(Reshape::new(result)).call(exprs))
    })
}

/// The shape of `rank` that `sizes` give to the elements of `from`.
pub(crate) fn fitted_shape(from: Shape, sizes: &[i64], rank: usize) -> Result<Shape> {
    let size = |given: i64, other: i64| match given {
        -1 => from.len().checked_div(usize::try_from(other).ok()?),
        _ => usize::try_from(given).ok(),
    };
    let shape = match (sizes, rank) {
        (&[len], 1) => size(len, 1).map(Shape::Vector),
        (&[rows, columns], 2) => {
            size(rows, columns).zip(size(columns, rows)).map(|(m, n)| Shape::Matrix(m, n))
        }
        _ => return Err(exec_datafusion_err!("reshape: {rank} sizes are needed, not {sizes:?}")),
    };
    (shape.filter(|shape| shape.len() == from.len()))
        .ok_or_else(|| exec_datafusion_err!("reshape: the shape {from} does not fill {sizes:?}"))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reshape {
    pub result: TensorType,
    signature: Signature,
}

impl Reshape {
    pub fn new(result: TensorType) -> Self {
        Self { result, signature: Signature::any(2, Volatility::Immutable) }
    }

    fn compute<T: Real>(&self, x: &ColumnarValue, sizes: &ArrayRef) -> Result<ArrayRef> {
        let input = Tensors::<T>::of_argument(RESHAPE, x)?;
        let sizes = convert(sizes, &DataType::new_list(DataType::Int64, true))?;
        let shapes = sizes.as_list::<i32>().iter().enumerate().map(|(row, sizes)| {
            let sizes: Option<Vec<_>> =
                sizes.and_then(|sizes| sizes.as_primitive::<Int64Type>().iter().collect());
            let rank = self.result.shape.sizes().len();
            input
                .get(row)?
                .zip(sizes)
                .map(|(x, sizes)| fitted_shape(x.shape, &sizes, rank))
                .transpose()
        });
        build_column(self.result, shapes, |row, out| {
            input.get(row)?.into_iter().for_each(|x| out.copy_from_slice(x.values));
            Ok(())
        })
    }
}

impl ScalarUDFImpl for Reshape {
    fn name(&self) -> &str {
        RESHAPE
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        self.result.checked_data_type()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [x, sizes] = &call.args[..] else { return internal_err!("reshape has two arguments") };
        for_rows(
            &call,
            |rows| with_float!(self.result.dtype, T => self.compute::<T>(x, &sizes.to_array(rows)?)),
        )
    }
}
