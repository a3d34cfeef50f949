use datafusion::common::ScalarValue;
use query::{Argument, Real, matrix_value, vector_value};

use crate::Result;

/// The value of a parameter such as `$1`. It keeps its type: an `f64` is a DOUBLE.
///
/// Cloning one does not copy a vector or a matrix.
#[derive(Debug, Clone, PartialEq)]
pub struct Value(pub(crate) Argument);

impl Value {
    /// SQL's NULL.
    pub const NULL: Self = Self(Argument { value: ScalarValue::Null, is_typed: true });

    /// A `FLOAT[n]` from `f32`s, or a `DOUBLE[n]` from `f64`s.
    pub fn vector<T: Real>(values: Vec<T>) -> Result<Self> {
        Ok(vector_value(values)?.into())
    }

    /// A matrix of `rows` rows of `columns` values, which lie row by row in `values`.
    pub fn matrix<T: Real>(values: Vec<T>, rows: usize, columns: usize) -> Result<Self> {
        Ok(matrix_value(values, rows, columns)?.into())
    }
}

/// Numbers, booleans, strings, `Option`s of those, and any of DataFusion's scalars.
impl<T: Into<ScalarValue>> From<T> for Value {
    fn from(value: T) -> Self {
        Self(Argument { value: value.into(), is_typed: true })
    }
}
