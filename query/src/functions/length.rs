use std::sync::Arc;

use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::datatype::DataTypeExt;
use datafusion::functions::unicode::character_length;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::manual::Entry;
use crate::exprs::for_rows;

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "length(x)",
    about: "The number of elements of a list or a vector, of rows of a matrix, or of characters of a text. Also `character_length` and `char_length`.",
    example: "SELECT length([10, 20, 30]) AS elements, length('wing') AS characters",
}];

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Length {
    of_text: Arc<ScalarUDF>,
    /// DataFusion's function must lose all its names, or it takes this one back when a session is rebuilt.
    aliases: [String; 2],
    signature: Signature,
}

impl Length {
    pub fn new() -> Self {
        Self {
            of_text: character_length(),
            aliases: ["character_length", "char_length"].map(String::from),
            signature: Signature::user_defined(Volatility::Immutable),
        }
    }
}

impl ScalarUDFImpl for Length {
    fn name(&self) -> &str {
        "length"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if matches!(types, [only] if only.is_list()) {
            return Ok(types.to_vec());
        }
        let given: Vec<FieldRef> =
            types.iter().cloned().map(DataType::into_nullable_field_ref).collect();
        let taken = fields_with_udf(&given, &*self.of_text)?;
        Ok(taken.iter().map(|field| field.data_type().clone()).collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        if types[0].is_list() { Ok(DataType::Int32) } else { self.of_text.return_type(types) }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if !call.args[0].data_type().is_list() {
            return self.of_text.invoke_with_args(call);
        }
        for_rows(&call, |rows| Ok(cast(&length(&call.args[0].to_array(rows)?)?, &DataType::Int32)?))
    }
}
