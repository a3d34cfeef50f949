use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

use super::for_rows;
use crate::types::convert;
use crate::types::tensor::sql_name;

/// A CAST that reads the text form of vectors, checks shapes, and refuses to overflow a FLOAT.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct CheckedCast {
    name: String,
    pub target: DataType,
    /// As in TRY_CAST.
    pub failure_is_null: bool,
    signature: Signature,
}

impl CheckedCast {
    pub fn new(target: DataType, failure_is_null: bool) -> Self {
        let name =
            format!("{}cast_to_{}", if failure_is_null { "try_" } else { "" }, sql_name(&target));
        Self { name, target, failure_is_null, signature: Signature::any(1, Volatility::Immutable) }
    }

    pub fn named(self, name: String) -> Self {
        Self { name, ..self }
    }

    /// Narrows a failure down to its rows by halving.
    fn convert_or_null(&self, values: &ArrayRef) -> Result<ArrayRef> {
        match (convert(values, &self.target), values.len()) {
            (Ok(converted), _) => Ok(converted),
            (Err(_), len @ 0..=1) => Ok(new_null_array(&self.target, len)),
            (Err(_), len) => {
                let front = self.convert_or_null(&values.slice(0, len / 2))?;
                Ok(concat(&[
                    &front,
                    &self.convert_or_null(&values.slice(len / 2, len - len / 2))?,
                ])?)
            }
        }
    }
}

impl ScalarUDFImpl for CheckedCast {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(arguments.iter().map(|argument| argument.schema_name().to_string()).collect())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.target.clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let nullable =
            self.failure_is_null || call.arg_fields.iter().any(|argument| argument.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.target.clone(), nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        for_rows(&call, |rows| {
            let values = call.args[0].to_array(rows)?;
            if self.failure_is_null {
                self.convert_or_null(&values)
            } else {
                convert(&values, &self.target)
            }
        })
    }
}
