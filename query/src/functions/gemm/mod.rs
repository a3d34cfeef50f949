//! `gemm(a, b [, c])`: its types and shapes.

mod batch;

use std::sync::Arc;

use compute_bridge::with_float;
use datafusion::arrow::array::new_null_array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use self::batch::Batch;
use super::SimpleFunction;
use super::manual::Entry;
use super::shapes::TRANSPOSE;
use crate::exprs::{as_call, for_rows};
use crate::runtime::{Engine, Settings};
use crate::types::tensor::{Shape, TensorType, sql_name};

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "gemm(a, b [, c])",
    about: "The product a·b, plus c: a value of the same shape, or a vector added to each row. Vector × matrix and matrix × vector give a vector. `transpose` around a or b costs nothing. Also `matmul`.",
    example: "SELECT gemm([[1, 2], [3, 4]], [10, 1]) AS product",
}];

type OpenShape = Shape<Option<usize>>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct GemmFunction {
    engine: Arc<Engine>,
    /// Whether a and b are to be transposed first, which costs a kernel nothing.
    pub transposed: [bool; 2],
    aliases: Vec<String>,
    signature: Signature,
}

impl GemmFunction {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            transposed: [false; 2],
            aliases: vec!["matmul".into()],
            signature: Signature::user_defined(Volatility::Immutable),
        }
    }

    /// `None` if an argument is a bare NULL.
    fn result_type(&self, arguments: &[DataType]) -> Result<Option<TensorType>> {
        if !(2..=3).contains(&arguments.len()) {
            return plan_err!(
                "gemm(a, b) and gemm(a, b, c) take 2 or 3 arguments, not {}",
                arguments.len()
            );
        }
        if arguments.contains(&DataType::Null) {
            return Ok(None);
        }
        let tensor = |argument| match TensorType::of_list(argument) {
            Some(tensor) => Ok(tensor),
            None => plan_err!("gemm takes vectors and matrices, not {}", sql_name(argument)),
        };
        let tensors = arguments.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let shape =
            self.result_shape(tensors[0].shape, tensors[1].shape, tensors.get(2).map(|c| c.shape))?;
        Ok(Some(TensorType { dtype: TensorType::widest(tensors), shape }))
    }

    fn result_shape(&self, a: OpenShape, b: OpenShape, c: Option<OpenShape>) -> Result<OpenShape> {
        let oriented = |shape: OpenShape, side: usize| {
            if self.transposed[side] { shape.transposed() } else { shape }
        };
        let (a, b) = (oriented(a, 0), oriented(b, 1));
        let (a_depth, b_depth, product) = match (a, b) {
            (Shape::Matrix(m, k), Shape::Matrix(l, n)) => (k, l, Shape::Matrix(m, n)),
            (Shape::Vector(k), Shape::Matrix(l, n)) => (k, l, Shape::Vector(n)),
            (Shape::Matrix(m, k), Shape::Vector(l)) => (k, l, Shape::Vector(m)),
            _ => {
                return exec_err!(
                    "gemm: the shapes {a} and {b} hold no matrix; for two vectors use inner_product"
                );
            }
        };
        if Shape::Vector(a_depth).merged(Shape::Vector(b_depth)).is_none() {
            return exec_err!("gemm: cannot multiply shapes {a} and {b}");
        }
        let Some(c) = c else { return Ok(product) };
        let addend = match (product, c) {
            (Shape::Matrix(..), Shape::Vector(len)) => Shape::Matrix(None, len),
            _ => c,
        };
        match product.merged(addend) {
            Some(shape) => Ok(shape),
            None => exec_err!("gemm: cannot add shape {c} to a product of shape {product}"),
        }
    }
}

impl ScalarUDFImpl for GemmFunction {
    fn name(&self) -> &str {
        match self.transposed {
            [false, false] => "gemm",
            [true, false] => "gemm_transposing_a",
            [false, true] => "gemm_transposing_b",
            [true, true] => "gemm_transposing_both",
        }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.result_type(types)?.map_or(Ok(DataType::Null), TensorType::checked_data_type)
    }

    fn simplify(
        &self,
        mut arguments: Vec<Expr>,
        _: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        let mut absorbing = None;
        for (side, argument) in arguments.iter_mut().enumerate().take(2) {
            if let Some((function, [inner])) = as_call::<SimpleFunction>(argument)
                && function.is(TRANSPOSE)
            {
                *argument = inner.clone();
                absorbing.get_or_insert_with(|| self.clone()).transposed[side] ^= true;
            }
        }
        Ok(match absorbing {
            Some(function) => {
                ExprSimplifyResult::Simplified(ScalarUDF::from(function).call(arguments))
            }
            None => ExprSimplifyResult::Original(arguments),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let types: Vec<_> = call.args.iter().map(ColumnarValue::data_type).collect();
        let kernels = Settings::kernels(&call.config_options);
        for_rows(&call, |rows| match self.result_type(&types)? {
            Some(result) if rows > 0 => {
                with_float!(result.dtype, T => Batch::<T>::new(self, &call.args, &kernels)?.multiply(rows, result))
            }
            _ => Ok(new_null_array(call.return_type(), rows)),
        })
    }
}
