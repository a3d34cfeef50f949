//! Picks the rows whose keys hash to certain buckets. The hash is the same on every machine.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

pub(crate) const BUCKETS: usize = 256;

/// It takes a key, and a byte for each bucket that is 1 if the bucket is wanted.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct InBuckets(Signature);

impl InBuckets {
    pub fn new() -> Self {
        Self(Signature::any(2, Volatility::Immutable))
    }
}

/// Fibonacci hashing, whose top bits depend on all of `value`.
fn mixed(value: u64) -> u64 {
    value.wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

fn test(keys: ArrayRef, wanted: &[u8; BUCKETS]) -> Result<BooleanBuffer> {
    let is_wanted = |hash: u64| wanted[(hash >> (u64::BITS - BUCKETS.ilog2())) as usize] == 1;
    if keys.data_type().is_signed_integer() {
        let keys = cast(&keys, &DataType::Int64)?;
        let keys = keys.as_primitive::<Int64Type>();
        let key = |row| if keys.is_valid(row) { keys.value(row) } else { 0 };
        return Ok(BooleanBuffer::collect_bool(keys.len(), |row| {
            is_wanted(mixed(key(row) as u64))
        }));
    }
    let converter = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?;
    let hash = |bytes: &[u8]| {
        bytes.iter().fold(0, |hash: u64, &it| mixed(hash.rotate_left(5) ^ u64::from(it)))
    };
    Ok(converter.convert_columns(&[keys])?.iter().map(|row| is_wanted(hash(row.data()))).collect())
}

impl ScalarUDFImpl for InBuckets {
    fn name(&self) -> &str {
        "in_buckets"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let [keys, ColumnarValue::Scalar(ScalarValue::Binary(Some(wanted)))] = &call.args[..]
            && let Some(wanted) = wanted.first_chunk()
        {
            let verdicts = test(keys.to_array(call.number_rows)?, wanted)?;
            return Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(verdicts))));
        }
        internal_err!("in_buckets takes a key and {BUCKETS} bytes")
    }
}
