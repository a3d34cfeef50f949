//! Scalar functions of vectors and matrices. Each is right by itself, with no rule to help it.

mod adapted;
mod cast;
mod constructors;
mod distance;
mod elementwise;
mod ensure;
mod gemm;
mod group_softmax;
mod identity;
mod length;
mod parameter;
mod simple;
mod solvers;
mod unary;
mod xor;

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl};

pub(crate) use self::adapted::{Adaptation, adapted};
pub(crate) use self::cast::CheckedCast;
pub(crate) use self::distance::Distance;
pub(crate) use self::elementwise::{Arithmetic, Elementwise};
pub(crate) use self::ensure::ensure;
pub(crate) use self::gemm::GemmFunction;
pub(crate) use self::group_softmax::{GroupSoftmax, softmax_in_place};
pub(crate) use self::identity::Identity;
pub(crate) use self::parameter::Parameter;
pub(crate) use self::simple::SimpleFunction;
pub(crate) use self::unary::RELU;
pub(crate) use self::xor::Xor;
use crate::Engine;
use crate::manual::Topic;

pub(crate) const TOPICS: &[Topic] = &[
    ("Vectors and matrices", &[gemm::MANUAL, unary::MANUAL, constructors::MANUAL]),
    ("Distances", &[distance::MANUAL]),
    ("Solvers", &[solvers::MANUAL]),
    ("Windows", &[group_softmax::MANUAL]),
    ("Others", &[length::MANUAL, xor::MANUAL]),
];

pub(crate) fn all(engine: &Arc<Engine>) -> impl Iterator<Item = ScalarUDF> {
    let simple = unary::FUNCTIONS.iter().chain(constructors::FUNCTIONS).chain(solvers::FUNCTIONS);
    simple
        .map(|definition| SimpleFunction::new(definition, engine.clone()).into())
        .chain(Distance::all().map(ScalarUDF::from))
        .chain([GemmFunction::new(engine.clone()).into()])
        .chain([length::Length::new().into(), Xor::new().into()])
}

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
