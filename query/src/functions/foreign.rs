//! Functions that the calling program supplies, such as an embedding model in Python.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};

use crate::exprs::for_rows;
use crate::types::convert;
use crate::types::tensor::{element_of, sql_name};

/// From the columns of the arguments and their number of rows, to a value for each row, and
/// whether the precision of those was chosen.
pub type Callback = Box<dyn Fn(&[ArrayRef], usize) -> Result<(ArrayRef, bool)> + Send + Sync>;

/// What [`Session::create_function`](crate::Session::create_function) needs. Types are as in SQL.
pub struct FunctionDefinition {
    /// What SQL calls it.
    pub name: String,
    /// What the arguments are cast to. Without these, it takes any as they are.
    pub parameters: Option<Vec<String>>,
    /// What its values are converted to.
    pub result: String,
    /// Whether it may give another value for the same arguments within one statement.
    pub is_volatile: bool,
    /// What computes it.
    pub callback: Callback,
}

pub(crate) struct ForeignFunction {
    name: String,
    parameters: Option<Vec<DataType>>,
    result: DataType,
    signature: Signature,
    callback: Arc<Callback>,
}

impl ForeignFunction {
    pub fn new(
        definition: FunctionDefinition,
        data_type: impl Fn(&str) -> Result<DataType>,
    ) -> Result<Self> {
        let FunctionDefinition { name, parameters, result, is_volatile, callback } = definition;
        let parameters =
            parameters.map(|all| all.iter().map(|it| data_type(it)).collect()).transpose()?;
        // Unlike an immutable function's, no value of a stable one is kept for another statement.
        let volatility = if is_volatile { Volatility::Volatile } else { Volatility::Stable };
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], volatility);
        Ok(Self {
            name: name.to_ascii_lowercase(),
            parameters,
            result: data_type(&result)?,
            signature,
            callback: callback.into(),
        })
    }

    fn compute(&self, call: &ScalarFunctionArgs, rows: usize) -> Result<ArrayRef> {
        let argument = |(at, given): (usize, &ColumnarValue)| match &self.parameters {
            // One number may be a literal, whose precision nobody chose.
            Some(types) => {
                let is_typed =
                    matches!(given, ColumnarValue::Array(_)) || given.data_type().is_nested();
                convert_whole(&given.to_array(rows)?, &types[at], is_typed, "it was given")
            }
            None => given.to_array(rows),
        };
        let arguments = call.args.iter().enumerate().map(argument).collect::<Result<Vec<_>>>()?;
        let (values, is_typed) = (self.callback)(&arguments, rows)?;
        if values.len() != rows {
            return exec_err!("it gave {} values for {rows} rows", values.len());
        }
        convert_whole(&values, &self.result, is_typed, "it gave")
    }
}

fn convert_whole(
    values: &ArrayRef,
    wanted: &DataType,
    is_typed: bool,
    origin: &str,
) -> Result<ArrayRef> {
    if loses_digits(values.data_type(), wanted, is_typed) {
        let (given, wanted) = (sql_name(values.data_type()), sql_name(wanted));
        return exec_err!(
            "{origin} {given}, which would lose digits as {wanted}; convert it first"
        );
    }
    convert(values, wanted)
}

fn loses_digits(given: &DataType, wanted: &DataType, is_typed: bool) -> bool {
    match (element_of(given), element_of(wanted)) {
        (DataType::Struct(given), DataType::Struct(wanted)) => {
            given.iter().zip(wanted).any(|(own, same_place)| {
                let other = wanted.find(own.name()).map_or(same_place, |(_, it)| it);
                loses_digits(own.data_type(), other.data_type(), is_typed)
            })
        }
        (given, wanted) if given.is_floating() && wanted.is_floating() => {
            is_typed && given.primitive_width() > wanted.primitive_width()
        }
        (given, wanted) => given.is_floating() && wanted.is_integer(),
    }
}

impl ScalarUDFImpl for ForeignFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        match self.parameters.as_ref().map(Vec::len).filter(|&count| count != given.len()) {
            Some(count) => {
                plan_err!("{} takes {count} argument(s), not {}", self.name, given.len())
            }
            None => Ok(self.result.clone()),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = match self.signature.volatility {
            Volatility::Volatile => self.compute(&call, call.number_rows).map(ColumnarValue::Array),
            _ => for_rows(&call, |rows| self.compute(&call, rows)),
        };
        values.map_err(|cause| exec_datafusion_err!("in {}: {}", self.name, cause.message()))
    }
}

impl fmt::Debug for ForeignFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ForeignFunction").field(&self.name).finish()
    }
}

impl PartialEq for ForeignFunction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.callback, &other.callback)
    }
}

impl Eq for ForeignFunction {}

impl Hash for ForeignFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
