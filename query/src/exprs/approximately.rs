//! Marks the first key of a sort whose first rows an index may find. It gives back its argument.

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::as_call;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Approximately(Signature);

impl Approximately {
    pub fn new() -> Self {
        Self(Signature::any(1, Volatility::Immutable))
    }

    pub fn mark(key: Expr) -> Expr {
        ScalarUDF::from(Self::new()).call(vec![key])
    }

    /// The key, if `expr` is one that is marked.
    pub fn key(expr: &Expr) -> Option<&Expr> {
        as_call::<Self>(expr)?.1.first()
    }
}

impl ScalarUDFImpl for Approximately {
    fn name(&self) -> &str {
        "approximately"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(call.arg_fields[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
