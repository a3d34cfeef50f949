//! `+ - * /` between vectors, matrices and scalars.

use compute_bridge::with_float;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, internal_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::exprs::{as_call, for_rows};
use crate::types::tensor::{Real, Shape, TensorType, sql_name};
use crate::types::{Tensor, Tensors, build_column, convert};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Arithmetic {
    fn symbol(self) -> &'static str {
        &self.label()["operator ".len()..]
    }

    fn label(self) -> &'static str {
        match self {
            Self::Add => "operator +",
            Self::Subtract => "operator -",
            Self::Multiply => "operator *",
            Self::Divide => "operator /",
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Elementwise {
    pub arithmetic: Arithmetic,
    /// Whether each operand is a bare number in the SQL text.
    is_bare: [bool; 2],
    signature: Signature,
}

impl Elementwise {
    /// `left` and `right` must be as parsed: later, DOUBLE expressions and parameters look like bare numbers.
    pub fn call(arithmetic: Arithmetic, left: Expr, right: Expr) -> Expr {
        let is_bare = [&left, &right].map(
            |operand| matches!(operand, Expr::Literal(value, _) if value.data_type().is_numeric()),
        );
        ScalarUDF::from(Self {
            arithmetic,
            is_bare,
            signature: Signature::any(2, Volatility::Immutable),
        })
        .call(vec![left, right])
    }

    fn result_type(&self, left: &DataType, right: &DataType) -> Result<TensorType> {
        let (Some(a), Some(b)) = (TensorType::of(left), TensorType::of(right)) else {
            return plan_err!(
                "{} cannot combine {} and {}",
                self.arithmetic.label(),
                sql_name(left),
                sql_name(right)
            );
        };
        // A bare number, an integer or a NULL takes the other side's precision.
        let decides = |side: usize, data_type: &DataType| {
            !(self.is_bare[side] || data_type.is_integer() || data_type.is_null())
        };
        let dtype = TensorType::widest(
            decides(0, left).then_some(a).into_iter().chain(decides(1, right).then_some(b)),
        );
        Ok(TensorType { dtype, shape: self.result_shape(a.shape, b.shape)? })
    }

    fn result_shape(
        &self,
        a: Shape<Option<usize>>,
        b: Shape<Option<usize>>,
    ) -> Result<Shape<Option<usize>>> {
        match (a, b) {
            (Shape::Scalar, shape) | (shape, Shape::Scalar) => Ok(shape),
            _ => a.merged(b).ok_or_else(|| {
                exec_datafusion_err!("{}: the shapes {a} and {b} differ", self.arithmetic.label())
            }),
        }
    }

    fn compute<T: Real>(
        &self,
        left: &ColumnarValue,
        right: &ColumnarValue,
        rows: usize,
        result: TensorType,
    ) -> Result<ArrayRef> {
        let label = self.arithmetic.label();
        let read = |side: usize, operand: &ColumnarValue| {
            if self.is_bare[side] {
                // Refuses a number that is too large for the vector's type.
                convert(&operand.to_array(1)?, &result.element_type())?;
            }
            Tensors::<T>::of_argument(label, operand)
        };
        let (left, right) = (read(0, left)?, read(1, right)?);
        let operands = |row| -> Result<_> {
            // A NULL gives NULL, whatever is wrong with the other side.
            Ok(if left.is_null(row) || right.is_null(row) {
                None
            } else {
                left.get(row)?.zip(right.get(row)?)
            })
        };
        let shape = |row| match operands(row)? {
            Some((a, b)) => Ok(self.result_shape(a.shape.known(), b.shape.known())?.fixed()),
            None => Ok(None),
        };
        build_column(result, (0..rows).map(shape), |row, out| {
            if let Some((a, b)) = operands(row)? {
                match self.arithmetic {
                    Arithmetic::Add => combine(a, b, out, |a, b| a + b),
                    Arithmetic::Subtract => combine(a, b, out, |a, b| a - b),
                    Arithmetic::Multiply => combine(a, b, out, |a, b| a * b),
                    Arithmetic::Divide => combine(a, b, out, |a, b| a / b),
                }
            }
            Ok(())
        })
    }
}

fn combine<T: Real>(
    a: Tensor<'_, T>,
    b: Tensor<'_, T>,
    out: &mut [T],
    arithmetic: impl Fn(T, T) -> T,
) {
    let result = |a, b| Some(arithmetic(a, b)).filter(|value| !value.is_nan()).unwrap_or(T::nan());
    match (a.shape, b.shape) {
        (Shape::Scalar, _) => {
            out.iter_mut().zip(b.values).for_each(|(slot, &b)| *slot = result(a.values[0], b))
        }
        (_, Shape::Scalar) => {
            out.iter_mut().zip(a.values).for_each(|(slot, &a)| *slot = result(a, b.values[0]))
        }
        _ => out
            .iter_mut()
            .zip(a.values)
            .zip(b.values)
            .for_each(|((slot, &a), &b)| *slot = result(a, b)),
    }
}

impl ScalarUDFImpl for Elementwise {
    fn name(&self) -> &str {
        match self.arithmetic {
            Arithmetic::Add => "elementwise_add",
            Arithmetic::Subtract => "elementwise_subtract",
            Arithmetic::Multiply => "elementwise_multiply",
            Arithmetic::Divide => "elementwise_divide",
        }
    }

    /// Columns are told apart by name, so `(a + b) * c` must not read like `a + b * c`.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        let name = |operand: &Expr| match matches!(operand, Expr::BinaryExpr(_))
            || as_call::<Self>(operand).is_some()
        {
            true => format!("({})", operand.schema_name()),
            false => operand.schema_name().to_string(),
        };
        Ok(operands
            .iter()
            .map(name)
            .collect::<Vec<_>>()
            .join(&format!(" {} ", self.arithmetic.symbol())))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [left, right] = types else { return internal_err!("an operator has two operands") };
        Ok(self.result_type(left, right)?.data_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = &call.args[..] else {
            return internal_err!("an operator has two operands");
        };
        let result = self.result_type(&left.data_type(), &right.data_type())?;
        for_rows(
            &call,
            |rows| with_float!(result.dtype, T => self.compute::<T>(left, right, rows, result)),
        )
    }
}
