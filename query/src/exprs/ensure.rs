//! A check on each row, for the plans that gemmdb builds.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// `value`, or an error with `message` for a row where `condition` is false.
pub(crate) fn ensure(value: Expr, condition: Expr, message: String) -> Expr {
    ScalarUDF::from(Ensure::new(message)).call(vec![value, condition])
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ensure {
    pub message: String,
    signature: Signature,
}

impl Ensure {
    pub fn new(message: String) -> Self {
        Self { message, signature: Signature::any(2, Volatility::Immutable) }
    }
}

impl ScalarUDFImpl for Ensure {
    fn name(&self) -> &str {
        "ensure"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match call.args[1].to_array(call.number_rows)?.as_boolean().false_count() {
            0 => Ok(call.args.swap_remove(0)),
            _ => exec_err!("{}", self.message),
        }
    }
}
