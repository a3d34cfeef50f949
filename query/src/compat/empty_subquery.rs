//! A scalar subquery on a NOT NULL column is taken never to be NULL, though it may give no row:
//! <https://github.com/apache/datafusion/issues/24516>.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Subquery,
    Volatility,
};

/// The value of `subquery`, declared to hold NULLs whatever the optimiser learns of its column.
pub(crate) fn nullable(subquery: Subquery) -> Expr {
    let or_null = ScalarUDF::from(OrNull(Signature::any(1, Volatility::Immutable)));
    or_null.call(vec![Expr::ScalarSubquery(subquery)])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OrNull(Signature);

impl ScalarUDFImpl for OrNull {
    fn name(&self) -> &str {
        "or_null"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.remove(0))
    }
}
