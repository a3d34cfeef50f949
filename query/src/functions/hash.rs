//! `hash(x, …)`. People split data by it, so unlike a hash table's it must never change.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

use super::manual::Entry;
use crate::exprs::for_rows;
use crate::sql::mix;

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "hash(x, …)",
    about: "A BIGINT from 0 up that depends only on the values, and is the same in every release. It is not DuckDB's, and not for secrets.",
    example: "SELECT hash(7) % 100 AS bucket, hash('a', NULL) AS whole",
}];

const OF_NULL: u64 = 0x6e75_6c6c_6e75_6c6c;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct StableHash(Signature);

impl StableHash {
    pub fn new() -> Self {
        Self(Signature::variadic_any(Volatility::Immutable))
    }
}

impl ScalarUDFImpl for StableHash {
    fn name(&self) -> &str {
        "hash"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        for_rows(&call, |rows| {
            let mut states = vec![0; rows];
            for argument in &call.args {
                let words = words(&argument.to_array(rows)?)?.into_iter();
                states
                    .iter_mut()
                    .zip(words)
                    .for_each(|(it, word)| *it = mix(*it ^ word.unwrap_or(OF_NULL)));
            }
            Ok(Arc::new(Int64Array::from_iter_values(states.iter().map(|it| (it >> 1) as i64))))
        })
    }
}

/// Equal values give equal words, whatever the width of their type.
fn words(values: &ArrayRef) -> Result<Vec<Option<u64>>> {
    Ok(match values.data_type() {
        DataType::Dictionary(_, plain) => return words(&cast(values, plain)?),
        DataType::UInt64 => values.as_primitive::<UInt64Type>().iter().collect(),
        own if own.is_integer() => {
            let integers = cast(values, &DataType::Int64)?;
            integers.as_primitive::<Int64Type>().iter().map(|it| Some(it? as u64)).collect()
        }
        own if own.is_floating() => {
            let bits = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits();
            let floats = cast(values, &DataType::Float64)?;
            floats.as_primitive::<Float64Type>().iter().map(|it| it.map(bits)).collect()
        }
        _ => {
            let formatter =
                ArrayFormatter::try_new(values, &FormatOptions::new().with_null("NULL"))?;
            let (nulls, mut text) = (values.logical_nulls(), String::new());
            let word = |row| {
                if nulls.as_ref().is_some_and(|it| it.is_null(row)) {
                    return Ok(None);
                }
                text.clear();
                formatter.value(row).write(&mut text)?;
                Ok(Some(word_of(text.as_bytes())))
            };
            (0..values.len()).map(word).collect::<Result<_>>()?
        }
    })
}

fn word_of(bytes: &[u8]) -> u64 {
    let word = |chunk: &[u8]| chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks(8).fold(mix(bytes.len() as u64), |state, chunk| mix(state ^ word(chunk)))
}
