//! Integer arithmetic wraps, shifts take their distance modulo the width, and a decimal result may
//! have more digits than its type.
//!
//! <https://github.com/apache/datafusion/issues/17539>

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Datum, PrimitiveArray, downcast_integer};
use datafusion::arrow::compute::kernels::numeric::{add, div, mul, neg, rem, sub};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type,
    DecimalType, Field, FieldRef,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, DataFusionError, Result, exec_datafusion_err, internal_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, binary_expr,
};
use datafusion::physical_expr_common::datum::apply;

use crate::exprs::as_call;
use crate::types::tensor::sql_name;

/// `expr`, with a function in place of its operator if that could overflow.
pub(super) fn check(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let is_exact = |operand: &Expr| {
        operand.get_type(columns).is_ok_and(|it| it.is_integer() || it.is_decimal())
    };
    let is_duration =
        |operand: &Expr| matches!(operand.get_type(columns), Ok(DataType::Duration(_)));
    let (op, operands) = match expr {
        // Coercion has made the operands alike, and in a long chain the right one is the small one.
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if name_of(op).is_some()
                && (is_exact(&right) || is_duration(&right) && is_duration(&left)) =>
        {
            (op, vec![*left, *right])
        }
        Expr::Negative(operand) if is_exact(&operand) || is_duration(&operand) => {
            (Operator::Minus, vec![*operand])
        }
        other => return Ok(Transformed::no(other)),
    };
    let signature = Signature::any(operands.len(), Volatility::Immutable);
    Ok(Transformed::yes(ScalarUDF::from(Checked { op, signature }).call(operands)))
}

/// Undoes [`check`].
pub(super) fn unchecked(mut expr: Expr) -> Expr {
    let op = as_call::<Checked>(&expr).map(|(function, _)| function.op);
    let (Some(op), Expr::ScalarFunction(call)) = (op, &mut expr) else { return expr };
    let right = call.args.pop().unwrap_or_default();
    match call.args.pop() {
        Some(left) => binary_expr(left, op, right),
        None => Expr::Negative(Box::new(right)),
    }
}

pub(super) fn out_of_range(what: &str, data_type: &DataType) -> DataFusionError {
    exec_datafusion_err!("overflow: {what} is out of range for {}", sql_name(data_type))
}

/// Whether every decimal among `values` has as few digits as its type promises.
pub(super) fn fit_their_precision(values: &dyn Array) -> bool {
    fn fit<T: DecimalType>(values: &PrimitiveArray<T>) -> bool {
        // Below the cap, arithmetic makes its result's type wide enough.
        values.precision() < T::MAX_PRECISION
            || values.validate_decimal_precision(values.precision()).is_ok()
    }
    match values.data_type() {
        DataType::Decimal32(..) => fit::<Decimal32Type>(values.as_primitive()),
        DataType::Decimal64(..) => fit::<Decimal64Type>(values.as_primitive()),
        DataType::Decimal128(..) => fit::<Decimal128Type>(values.as_primitive()),
        DataType::Decimal256(..) => fit::<Decimal256Type>(values.as_primitive()),
        _ => true,
    }
}

fn name_of(op: Operator) -> Option<&'static str> {
    Some(match op {
        Operator::Plus => "checked_add",
        Operator::Minus => "checked_sub",
        Operator::Multiply => "checked_mul",
        Operator::Divide => "checked_div",
        Operator::Modulo => "checked_rem",
        Operator::BitwiseShiftLeft => "checked_shl",
        Operator::BitwiseShiftRight => "checked_shr",
        _ => return None,
    })
}

/// An operator that fails where its result does not fit. With one operand it is a negation.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    op: Operator,
    signature: Signature,
}

impl Checked {
    fn compute(&self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        let result = match self.op {
            Operator::Plus => add(left, right),
            Operator::Minus => sub(left, right),
            Operator::Multiply => mul(left, right),
            Operator::Divide => div(left, right),
            _ => rem(left, right),
        }?;
        if fit_their_precision(&result) { Ok(result) } else { Err(overflow()) }
    }

    fn shift_all(&self, operands: &[ColumnarValue]) -> Result<ColumnarValue> {
        let operands = ColumnarValue::values_to_arrays(operands)?;
        macro_rules! shift {
            ($T:ty) => {
                self.shift::<$T>(operands[0].as_primitive(), operands[1].as_primitive())
            };
        }
        let shifted = downcast_integer! {
            operands[0].data_type() => (shift),
            other => return internal_err!("{other} cannot be shifted")
        };
        Ok(shifted?.into())
    }

    fn shift<T>(&self, values: &PrimitiveArray<T>, by: &PrimitiveArray<T>) -> Result<ArrayRef>
    where
        T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>,
    {
        let shift = |value: T::Native, distance: T::Native| {
            let (value, distance): (i128, i128) = (value.into(), distance.into());
            let shifted = match self.op {
                _ if distance < 0 => None,
                Operator::BitwiseShiftLeft => value.checked_mul(1 << distance.min(64)),
                _ => Some(value >> distance.min(64)),
            };
            shifted.and_then(|it| it.try_into().ok()).ok_or_else(overflow)
        };
        Ok(Arc::new(try_binary::<_, _, _, T>(values, by, shift)?))
    }
}

fn overflow() -> ArrowError {
    ArrowError::ArithmeticOverflow(String::new())
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        name_of(self.op).unwrap_or_default()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types {
            [left, right] if left != right || !left.is_integer() => {
                BinaryTypeCoercer::new(left, &self.op, right).get_result_type()
            }
            _ => Ok(types[0].clone()),
        }
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let [left, right] = call.arg_fields else { return Ok(call.arg_fields[0].clone()) };
        let data_type = self.return_type(&[left.data_type().clone(), right.data_type().clone()])?;
        Ok(Field::new(self.name(), data_type, left.is_nullable() || right.is_nullable()).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = match (&call.args[..], self.op) {
            (_, Operator::BitwiseShiftLeft | Operator::BitwiseShiftRight) => {
                self.shift_all(&call.args)
            }
            ([left, right], _) => apply(left, right, |left, right| self.compute(left, right)),
            (operands, _) => apply(&operands[0], &operands[0], |operand, _| neg(operand.get().0)),
        };
        result.map_err(|cause| match &cause {
            DataFusionError::ArrowError(inner, _)
                if matches!(**inner, ArrowError::ArithmeticOverflow(_)) =>
            {
                out_of_range(&format!("the result of {}", self.op), call.return_type())
            }
            _ => cause,
        })
    }
}
