use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

/// The optimiser hashes, compares and prints literals many times over. Larger values stay opaque.
const LARGEST_FOLDED_BYTES: usize = 64 << 10;

/// A bound `$n`, as a function without arguments.
///
/// DataFusion binds placeholders after planning, but operators and result types depend on whether
/// a parameter is a vector and on its precision.
#[derive(Debug)]
pub(crate) struct Parameter {
    name: String,
    /// Whether its precision was chosen, and is not just that of a literal.
    pub is_typed: bool,
    value: Arc<ScalarValue>,
    signature: Signature,
}

impl Parameter {
    pub fn new(name: String, value: ScalarValue, is_typed: bool) -> Self {
        // Being volatile is the only way for a call not to be folded into a literal.
        let is_opaque = value.data_type().is_nested() && value.size() > LARGEST_FOLDED_BYTES;
        let volatility = if is_opaque { Volatility::Volatile } else { Volatility::Immutable };
        Self { name, is_typed, value: Arc::new(value), signature: Signature::nullary(volatility) }
    }

    /// The same value, which is not folded however small it is.
    pub fn opaque(&self) -> Self {
        Self {
            name: self.name.clone(),
            value: self.value.clone(),
            signature: Signature::nullary(Volatility::Volatile),
            ..*self
        }
    }
}

impl PartialEq for Parameter {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.value, &other.value)
    }
}

impl Eq for Parameter {}

impl Hash for Parameter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Parameter {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.name.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.value.data_type())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(ScalarValue::clone(&self.value)))
    }
}
