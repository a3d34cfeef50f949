use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, downcast_integer};
use datafusion::arrow::compute::kernels::bitwise::bitwise_xor;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

use super::for_rows;
use crate::types::tensor::sql_names;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Xor(Signature);

impl Xor {
    pub fn new() -> Self {
        Self(Signature::user_defined(Volatility::Immutable))
    }
}

impl ScalarUDFImpl for Xor {
    fn name(&self) -> &str {
        "xor"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let is_integer = |it: &DataType| it.is_integer() || it.is_null();
        match types {
            [a, b] if is_integer(a) && is_integer(b) => {
                let common = comparison_coercion(a, b).filter(DataType::is_integer);
                Ok(vec![common.unwrap_or(DataType::Int64); 2])
            }
            _ => plan_err!("xor takes two integers, not ({})", sql_names(types)),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        for_rows(&call, |rows| {
            let (a, b) = (call.args[0].to_array(rows)?, call.args[1].to_array(rows)?);
            macro_rules! xor {
                ($T:ty) => {
                    Ok(Arc::new(bitwise_xor::<$T>(a.as_primitive(), b.as_primitive())?) as ArrayRef)
                };
            }
            downcast_integer! {
                a.data_type() => (xor),
                other => internal_err!("xor was given {other}")
            }
        })
    }
}
