//! Calls of scalar functions.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl};

/// The function and arguments of `expr`, if it is a call to an `F`.
pub(crate) fn as_call<F: ScalarUDFImpl>(expr: &Expr) -> Option<(&F, &[Expr])> {
    match expr {
        Expr::ScalarFunction(ScalarFunction { func, args }) => {
            Some((func.inner().downcast_ref()?, args))
        }
        _ => None,
    }
}

/// Calls `compute` with the number of rows to make: just one, if no argument varies by row.
pub(crate) fn for_rows(
    call: &ScalarFunctionArgs,
    compute: impl FnOnce(usize) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
        Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&compute(1)?, 0)?))
    } else {
        compute(call.number_rows).map(ColumnarValue::Array)
    }
}
