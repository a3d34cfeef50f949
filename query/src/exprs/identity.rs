//! A function that gives back its argument, and so hides that from DataFusion's analyses.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    signature: Signature,
    range_type: DataType,
}

impl Identity {
    /// No rule sees through it, but it is folded once `expr` is a constant.
    pub fn opaque(expr: Expr) -> Expr {
        Self::call(expr, Volatility::Immutable, DataType::Null)
    }

    /// It is never folded, so no rule sees even a constant.
    pub fn sealed(expr: Expr) -> Expr {
        Self::call(expr, Volatility::Volatile, DataType::Null)
    }

    /// To interval analysis it is any value of `data_type`.
    pub fn unbounded(expr: Expr, data_type: DataType) -> Expr {
        Self::call(expr, Volatility::Immutable, data_type)
    }

    fn call(expr: Expr, volatility: Volatility, range_type: DataType) -> Expr {
        ScalarUDF::from(Self { signature: Signature::any(1, volatility), range_type })
            .call(vec![expr])
    }
}

impl ScalarUDFImpl for Identity {
    fn name(&self) -> &str {
        "identity"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(call.arg_fields[0].clone())
    }

    fn evaluate_bounds(&self, _: &[&Interval]) -> Result<Interval> {
        Interval::make_unbounded(&self.range_type)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
