//! One of DataFusion's functions, with other types or another way to call it.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature,
};

/// How a function differs from the usual one.
pub(crate) trait Adaptation: Debug + Eq + Hash + Send + Sized + Sync + 'static {
    /// Whether [`Self::argument_type`] changes any.
    const CONVERTS_ARGUMENTS: bool = false;

    fn argument_type(given: &DataType) -> DataType {
        given.clone()
    }

    fn result_type(usual: &DataType) -> DataType {
        usual.clone()
    }

    fn invoke(&self, usual: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue>;

    /// Whether `function` has this adaptation already.
    fn is_around(function: &ScalarUDF) -> bool {
        function.inner().is::<Adapted<Self>>()
    }
}

pub(crate) fn adapted<A: Adaptation>(usual: Arc<ScalarUDF>, adaptation: A) -> ScalarUDF {
    let signature = match A::CONVERTS_ARGUMENTS {
        true => Signature::user_defined(usual.signature().volatility),
        false => usual.signature().clone(),
    };
    Adapted { usual, signature, adaptation }.into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Adapted<A> {
    usual: Arc<ScalarUDF>,
    signature: Signature,
    adaptation: A,
}

impl<A: Adaptation> ScalarUDFImpl for Adapted<A> {
    fn name(&self) -> &str {
        self.usual.name()
    }

    fn aliases(&self) -> &[String] {
        self.usual.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let field = |given| Arc::new(Field::new("", A::argument_type(given), true));
        let fields = fields_with_udf(&Vec::from_iter(types.iter().map(field)), &*self.usual)?;
        Ok(fields.iter().map(|field| field.data_type().clone()).collect())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} takes its type from the fields of its arguments", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let usual = Arc::unwrap_or_clone(self.usual.return_field_from_args(call)?);
        let data_type = A::result_type(usual.data_type());
        Ok(Arc::new(usual.with_data_type(data_type)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.adaptation.invoke(&self.usual, call)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.usual.documentation()
    }
}
