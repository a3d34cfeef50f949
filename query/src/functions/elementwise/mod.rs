//! Operators and functions that work element by element on vectors, matrices and scalars.

mod names;

use compute_bridge::{FloatType, Function, Operand, with_float};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub(super) use self::names::{FUNCTIONS, manual, overloads};
use super::overload::Arguments;
use crate::exprs::{as_call, for_rows};
use crate::types::tensor::{Real, Shape, TensorType, sql_name};
use crate::types::{Tensor, Tensors, build_column, convert, dense_column, room_for};

type OpenShape = Shape<Option<usize>>;

/// Converts each operand to the element type of the result, and applies `function`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Elementwise {
    pub function: Function,
    /// Whether each operand is a bare number in the SQL text.
    pub is_bare: [bool; 2],
    signature: Signature,
}

impl Elementwise {
    /// `operands` must be as parsed: later, DOUBLE expressions and parameters look like bare numbers.
    pub fn call(function: Function, operands: Vec<Expr>) -> Expr {
        let is_bare = [0, 1].map(|side| {
            let value = operands.get(side).and_then(Expr::as_literal);
            value.is_some_and(|value| value.data_type().is_numeric())
        });
        ScalarUDF::from(Self::new(function, is_bare)).call(operands)
    }

    pub fn new(function: Function, is_bare: [bool; 2]) -> Self {
        Self {
            function,
            is_bare,
            signature: Signature::any(function.parameters().len(), Volatility::Immutable),
        }
    }

    /// `operands`, with each text read as a vector or a matrix like the others.
    pub fn read_text(operands: Arguments) -> Arguments {
        operands.read_text(|operands, position| match operands.exprs[position] {
            Expr::Literal(..) => operands.written_shape(position),
            _ => Some(operands.tensors().next().map_or(Shape::Vector(None), |other| other.shape)),
        })
    }

    /// The name in a plan and the name in a message. They differ only for an operator.
    fn names(&self) -> (&'static str, &'static str) {
        match self.function {
            Function::Add => ("elementwise_add", "operator +"),
            Function::Subtract => ("elementwise_subtract", "operator -"),
            Function::Multiply => ("elementwise_multiply", "operator *"),
            Function::Divide => ("elementwise_divide", "operator /"),
            Function::Negate => ("elementwise_negate", "operator -"),
            other => (other.name(), other.name()),
        }
    }

    fn label(&self) -> &'static str {
        self.names().1
    }

    fn result_type(&self, operands: &[DataType]) -> Result<TensorType> {
        let Some(tensors) = operands.iter().map(TensorType::of).collect::<Option<Vec<_>>>() else {
            let verb = if operands.len() == 1 { "take" } else { "combine" };
            let given = Vec::from_iter(operands.iter().map(sql_name)).join(" and ");
            return plan_err!("{} cannot {verb} {given}", self.label());
        };
        // A bare number, an integer or a NULL takes the other side's precision.
        let decides = |&side: &usize| {
            !(self.is_bare[side] || operands[side].is_integer() || operands[side].is_null())
        };
        let dtype = (0..operands.len()).filter(decides).map(|side| tensors[side].dtype).max();
        let shape = tensors.iter().try_fold(Shape::Scalar, |a, b| self.broadcast(a, b.shape))?;
        Ok(TensorType { dtype: dtype.unwrap_or(FloatType::F64), shape })
    }

    fn broadcast(&self, a: OpenShape, b: OpenShape) -> Result<OpenShape> {
        let shape = match (a, b) {
            (Shape::Scalar, shape) | (shape, Shape::Scalar) => Some(shape),
            (matrix @ Shape::Matrix(..), Shape::Vector(len))
            | (Shape::Vector(len), matrix @ Shape::Matrix(..)) => {
                matrix.merged(Shape::Matrix(None, len))
            }
            _ => a.merged(b),
        };
        shape.ok_or_else(|| exec_datafusion_err!("{}: the shapes {a} and {b} differ", self.label()))
    }

    fn compute<T: Real>(
        &self,
        operands: &[ColumnarValue],
        rows: usize,
        result: TensorType,
    ) -> Result<ArrayRef> {
        let read = |(operand, is_bare): (&ColumnarValue, bool)| {
            if is_bare {
                // Refuses a number that is too large for the vector's type.
                convert(&operand.to_array(1)?, &result.element_type())?;
            }
            Tensors::<T>::of_argument(self.label(), operand)
        };
        let columns = operands.iter().zip(self.is_bare).map(read).collect::<Result<Vec<_>>>()?;
        let (left, right) = (&columns[0], &columns[columns.len() - 1]);
        if let Some((a, b)) = left.dense().zip(right.dense()).filter(|_| rows > 0)
            && let Some(shape) = self.broadcast(a.0.known(), b.0.known())?.fixed()
            && [(left, a.0), (right, b.0)]
                .iter()
                .all(|(it, own)| *own == shape || (it.is_constant() && *own == Shape::Scalar))
        {
            // Rows of one shape need no look at each. Only a constant row cuts them into runs.
            let mut values = room_for::<T>(rows * shape.len())?;
            values.resize(rows * shape.len(), T::zero());
            let sides = [(left.is_constant(), a), (right.is_constant(), b)];
            let repeats =
                sides.iter().any(|(is_constant, (own, _))| *is_constant && *own != Shape::Scalar);
            let run = if repeats { shape.len() } else { values.len() }.max(1);
            for (start, out) in (0..).step_by(run).zip(values.chunks_mut(run)) {
                let [a, b] = sides.map(|(is_constant, (own, values))| match (is_constant, own) {
                    (true, Shape::Scalar) => Operand::All(values[0]),
                    (true, _) => Operand::Each(values),
                    (false, _) => Operand::Each(&values[start..]),
                });
                self.function.apply(a, b, out);
            }
            return dense_column(result, shape, rows, values.into(), None);
        }
        let operands = |row| -> Result<_> {
            // A NULL gives NULL, whatever is wrong with the other side.
            Ok(if left.is_null(row) || right.is_null(row) {
                None
            } else {
                left.get(row)?.zip(right.get(row)?)
            })
        };
        let shape = |row| match operands(row)? {
            Some((a, b)) => Ok(self.broadcast(a.shape.known(), b.shape.known())?.fixed()),
            None => Ok(None),
        };
        build_column(result, (0..rows).map(shape), |row, out| {
            operands(row)?.into_iter().for_each(|(a, b)| apply(self.function, a, b, out));
            Ok(())
        })
    }
}

fn apply<T: Real>(function: Function, a: Tensor<'_, T>, b: Tensor<'_, T>, out: &mut [T]) {
    // A vector beside a matrix serves each of its rows in turn.
    let run = match (a.shape, b.shape) {
        (Shape::Vector(len), _) | (_, Shape::Vector(len)) => len,
        _ => out.len(),
    };
    for (start, out) in (0..).step_by(run.max(1)).zip(out.chunks_mut(run.max(1))) {
        let [a, b] = [a, b].map(|operand| match operand.shape {
            Shape::Scalar => Operand::All(operand.values[0]),
            Shape::Vector(_) => Operand::Each(operand.values),
            Shape::Matrix(..) => Operand::Each(&operand.values[start..start + run]),
        });
        function.apply(a, b, out);
    }
}

fn is_operator(function: Function) -> bool {
    !function.name().starts_with(char::is_alphabetic)
}

impl ScalarUDFImpl for Elementwise {
    fn name(&self) -> &str {
        self.names().0
    }

    /// Columns are told apart by name, so `(a + b) * c` must not read like `a + b * c`.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        let symbol = self.function.name();
        let name = |operand: &Expr| {
            let is_infix = matches!(operand, Expr::BinaryExpr(_))
                || as_call::<Self>(operand).is_some_and(|(inner, _)| is_operator(inner.function));
            match is_infix && is_operator(self.function) {
                true => format!("({})", operand.schema_name()),
                false => operand.schema_name().to_string(),
            }
        };
        let names = Vec::from_iter(operands.iter().map(name));
        Ok(match &names[..] {
            _ if !is_operator(self.function) => format!("{symbol}({})", names.join(",")),
            [only] => format!("{symbol} {only}"),
            _ => names.join(&format!(" {symbol} ")),
        })
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.result_type(types)?.data_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result =
            self.result_type(&Vec::from_iter(call.args.iter().map(|it| it.data_type())))?;
        for_rows(
            &call,
            |rows| with_float!(result.dtype, T => self.compute::<T>(&call.args, rows, result)),
        )
    }
}
