//! `v[1:64]` and `a || b` on vectors of a fixed size, whose results have one too.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, FixedSizeListArray, MutableArrayData, make_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::Elementwise;
use crate::exprs::{as_call, for_rows};
use crate::types::check_room;
use crate::types::tensor::{Shape, TensorType};

/// The n of `FLOAT[n]` or `DOUBLE[n]`.
pub(crate) fn vector_len(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::FixedSizeList(item, len @ 1..) if item.data_type().is_floating() => {
            Some(*len as usize)
        }
        _ => None,
    }
}

/// The type of a vector of `len` elements from vectors of `types`.
fn vector_type(types: &[DataType], len: usize) -> Result<DataType> {
    let dtype = TensorType::widest(types.iter().filter_map(TensorType::of));
    TensorType { dtype, shape: Shape::Vector(Some(len)) }.checked_data_type()
}

/// For each row, a range of the elements of each argument, end to end. NULL elements stay.
fn join_ranges(
    call: &ScalarFunctionArgs,
    range_of: impl Fn(usize) -> Range<usize>,
) -> Result<ColumnarValue> {
    let not_fixed = || internal_datafusion_err!("a vector has lost its fixed size");
    let DataType::FixedSizeList(item, len) = call.return_type() else { return Err(not_fixed()) };
    for_rows(call, |rows| {
        let (mut elements, mut lens, mut nulls) = (Vec::new(), Vec::new(), None);
        for argument in &call.args {
            let vectors = argument.to_array(rows)?;
            let vectors = vectors.as_fixed_size_list_opt().ok_or_else(not_fixed)?;
            elements.push(cast(vectors.values(), item.data_type())?.to_data());
            lens.push(vectors.value_length() as usize);
            nulls = NullBuffer::union(nulls.as_ref(), vectors.nulls());
        }
        let total = rows * *len as usize;
        check_room("a column of vectors", total * item.data_type().primitive_width().unwrap_or(0))?;
        let mut joined = MutableArrayData::new(elements.iter().collect(), false, total);
        for row in 0..rows {
            for (source, &len) in lens.iter().enumerate() {
                let Range { start, end } = range_of(len);
                joined.try_extend(source, row * len + start, row * len + end)?;
            }
        }
        let values = make_array(joined.freeze());
        Ok(Arc::new(FixedSizeListArray::try_new(item.clone(), *len, values, nulls)?))
    })
}

/// Some elements of its one argument.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    /// It counts from 0, is not empty, and lies within the vector.
    pub range: Range<usize>,
    name: String,
    signature: Signature,
}

impl Slice {
    /// What `[first:last]` takes of `len` elements, unless that is nothing. Both ends count, and a
    /// negative one counts from the back.
    pub fn between(first: i64, last: i64, len: usize) -> Option<Self> {
        let position = |at: i64| if at < 0 { at + 1 + len as i64 } else { at };
        let (first, last) = (position(first).max(1), position(last).min(len as i64));
        (first <= last).then(|| Self::new(first as usize - 1..last as usize))
    }

    pub fn new(range: Range<usize>) -> Self {
        let name = format!("slice_{}_to_{}", range.start + 1, range.end);
        Self { range, name, signature: Signature::any(1, Volatility::Immutable) }
    }
}

impl ScalarUDFImpl for Slice {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let vector: String = arguments.iter().map(bracketed).collect();
        Ok(format!("{vector}[{}:{}]", self.range.start + 1, self.range.end))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        vector_type(types, self.range.len())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        join_ranges(&call, |_| self.range.clone())
    }
}

/// The elements of its two arguments.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Concat {
    signature: Signature,
}

impl Concat {
    pub fn new() -> Self {
        Self { signature: Signature::any(2, Volatility::Immutable) }
    }

    pub fn call(front: Expr, back: Expr) -> Expr {
        ScalarUDF::from(Self::new()).call(vec![front, back])
    }
}

impl ScalarUDFImpl for Concat {
    fn name(&self) -> &str {
        "concat_vectors"
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(format!("({})", Vec::from_iter(arguments.iter().map(bracketed)).join(" || ")))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        vector_type(types, types.iter().filter_map(vector_len).sum())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        join_ranges(&call, |len| 0..len)
    }
}

/// Columns are told apart by name, so `(a + b)[1:2]` must not read like `a + b[1:2]`.
fn bracketed(operand: &Expr) -> String {
    match as_call::<Elementwise>(operand) {
        Some(_) => format!("({})", operand.schema_name()),
        None => operand.schema_name().to_string(),
    }
}
