//! The value of a scalar subquery is any of its values, provided that it has at most one row.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::{interleave, max};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Column, Result, ScalarValue, exec_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, EmitTo, Expr, GroupsAccumulator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::exprs::as_call;
use crate::types::take;

/// An aggregate that gives one of the values of `column`.
pub(super) fn some_value(column: Column) -> Expr {
    AggregateUDF::from(SomeValue(Signature::any(1, Volatility::Immutable)))
        .call(vec![column.into()])
}

/// `value`, or an error if `rows` is above 1. It is checked where it is used, so an untaken CASE branch cannot fail.
pub(super) fn sole_value(value: Expr, rows: Expr) -> Expr {
    ScalarUDF::from(SoleValue::new()).call(vec![value, rows])
}

/// If `expr` is one of those two: the column that it hands on without a look at it, and its other arguments.
pub(crate) fn hands_on(expr: &Expr) -> Option<(&Column, &[Expr])> {
    let arguments = match expr {
        Expr::AggregateFunction(call)
            if call.func.inner().downcast_ref::<SomeValue>().is_some() =>
        {
            &call.params.args[..]
        }
        other => as_call::<SoleValue>(other)?.1,
    };
    Some((arguments.first()?.try_as_col()?, &arguments[1..]))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SoleValue(Signature);

impl SoleValue {
    pub fn new() -> Self {
        Self(Signature::any(2, Volatility::Immutable))
    }
}

impl ScalarUDFImpl for SoleValue {
    fn name(&self) -> &str {
        "sole_value"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match max(call.args[1].to_array(call.number_rows)?.as_primitive::<Int64Type>()) {
            Some(2..) => exec_err!("a subquery that stands for one value gave more than one row"),
            _ => Ok(call.args[0].clone()),
        }
    }
}

/// DataFusion's `any_value` keeps a `ScalarValue` for each group, which is slow.
#[derive(Debug, PartialEq, Eq, Hash)]
struct SomeValue(Signature);

impl AggregateUDFImpl for SomeValue {
    fn name(&self) -> &str {
        "some_value"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Firsts::new(call.return_type())))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs<'_>,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Firsts::new(call.return_type())))
    }
}

/// The first value of each group that is not NULL. Its state is its result, and it takes no FILTER.
#[derive(Debug)]
struct Firsts {
    /// The first holds one NULL.
    arrays: Vec<ArrayRef>,
    /// For each group, an array and a row of it.
    places: Vec<(usize, usize)>,
    bytes: usize,
}

impl Firsts {
    const NULL: (usize, usize) = (0, 0);

    fn new(data_type: &DataType) -> Self {
        Self { arrays: vec![new_null_array(data_type, 1)], places: Vec::new(), bytes: 0 }
    }

    fn add(&mut self, values: &ArrayRef, groups: &[usize], group_count: usize) -> Result<()> {
        self.places.resize(group_count, Self::NULL);
        let (nulls, mut rows) = (values.logical_nulls(), Vec::new());
        for (row, &group) in groups.iter().enumerate() {
            if self.places[group] == Self::NULL && nulls.as_ref().is_none_or(|it| it.is_valid(row))
            {
                self.places[group] = (self.arrays.len(), rows.len());
                rows.push(row as u64);
            }
        }
        if !rows.is_empty() {
            let firsts = take(values, &UInt64Array::from(rows))?;
            self.bytes += firsts.to_data().get_slice_memory_size()?;
            self.arrays.push(firsts);
        }
        Ok(())
    }

    fn at(&self, places: &[(usize, usize)]) -> Result<ArrayRef> {
        Ok(interleave(&Vec::from_iter(self.arrays.iter().map(Arc::as_ref)), places)?)
    }
}

impl GroupsAccumulator for Firsts {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.add(&columns[0], groups, group_count)
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.add(&state[0], groups, count)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let (emitted, waiting) = (emit_to.take_needed(&mut self.places), self.places.len());
        let (result, rest) = (self.at(&emitted)?, self.at(&self.places)?);
        *self = Self::new(result.data_type());
        self.add(&rest, &Vec::from_iter(0..waiting), waiting).map(|()| result)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![GroupsAccumulator::evaluate(self, emit_to)?])
    }

    fn convert_to_state(
        &self,
        rows: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        Ok(rows.to_vec())
    }

    fn size(&self) -> usize {
        self.bytes + self.places.capacity() * size_of_val(&Self::NULL)
    }
}

impl Accumulator for Firsts {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add(&columns[0], &vec![0; columns[0].len()], 1)
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, state)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.arrays[self.arrays.len() - 1], 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![Accumulator::evaluate(self)?])
    }

    fn size(&self) -> usize {
        self.bytes
    }
}
