//! `sum`, and `avg` of durations, wrap. Here they add in a wider type, so that only the total must
//! fit, and the order of the rows does not matter.
//!
//! <https://github.com/apache/datafusion/issues/17539>

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use datafusion::arrow::compute::{cast, concat, sum_checked};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, FieldRef, Int64Type,
    IntervalDayTimeType, IntervalMonthDayNanoType, IntervalUnit, IntervalYearMonthType,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, EmitTo, GroupsAccumulator};

use super::overflow::{fit_their_precision, out_of_range};
use crate::exprs::Accumulators;
use crate::exprs::wrapped::{Made, with_accumulators, wrapped};

/// It holds any integer of 64 bits.
const WIDE_INTEGER: DataType = DataType::Decimal128(20, 0);

pub(super) fn repair(
    aggregate: &Arc<AggregateUDF>,
    input: &DataType,
    is_distinct: bool,
) -> Option<AggregateUDF> {
    let is_sum = aggregate.inner().downcast_ref::<Sum>().is_some();
    let is_mean = aggregate.inner().downcast_ref::<Avg>().is_some();
    // DataFusion gives the sum of decimals ten more digits, where their type has room for those.
    let wide = match *input {
        DataType::Duration(_) if is_sum || is_mean => WIDE_INTEGER,
        _ if !is_sum => return None,
        DataType::Int64 | DataType::UInt64 => WIDE_INTEGER,
        DataType::Decimal32(digits, scale) | DataType::Decimal64(digits, scale) => {
            DataType::Decimal128(digits, scale)
        }
        DataType::Decimal128(digits @ 29.., scale) => DataType::Decimal256(digits, scale),
        DataType::Decimal256(67.., _) | DataType::Interval(_) if !is_distinct => {
            return Some(with_accumulators(aggregate.clone(), |call, _| {
                Ok(Box::new(CheckedSum(call.return_type().try_into()?)))
            }));
        }
        _ => return None,
    };
    Some(wrapped(aggregate.clone(), Widening { wide, is_sum }))
}

struct Widening {
    wide: DataType,
    is_sum: bool,
}

impl Widening {
    /// The fields of the argument and of the result.
    fn fields(&self, usual: &AggregateUDF, given: &FieldRef) -> Result<([FieldRef; 1], FieldRef)> {
        let argument = [Arc::new(given.as_ref().clone().with_data_type(self.wide.clone()))];
        let result = usual.return_field(&argument)?;
        Ok((argument, result))
    }

    fn around<A>(
        &self,
        usual: &AggregateUDF,
        call: AccumulatorArgs<'_>,
        make: impl FnOnce(&AggregateUDF, AccumulatorArgs<'_>) -> Result<A>,
    ) -> Result<Widened<A>> {
        let narrow = call.return_type().clone();
        let (fields, return_field) = self.fields(usual, &call.expr_fields[0])?;
        let inner = make(usual, AccumulatorArgs { return_field, expr_fields: &fields, ..call })?;
        Ok(Widened { inner, wide: self.wide.clone(), narrow, takes_subtotals: false })
    }
}

impl Accumulators for Widening {
    fn plain(&self, usual: &Arc<AggregateUDF>, call: AccumulatorArgs<'_>) -> Made {
        let takes_subtotals = self.is_sum && !call.is_distinct;
        let widened = self.around(usual, call, AggregateUDF::accumulator)?;
        Ok(Box::new(Widened { takes_subtotals, ..widened }))
    }

    fn sliding(&self, usual: &Arc<AggregateUDF>, call: AccumulatorArgs<'_>) -> Made {
        Ok(Box::new(self.around(usual, call, AggregateUDF::create_sliding_accumulator)?))
    }

    fn grouped(
        &self,
        usual: &AggregateUDF,
        call: AccumulatorArgs<'_>,
    ) -> Option<Result<Box<dyn GroupsAccumulator>>> {
        (!call.is_distinct).then(|| {
            Ok(Box::new(self.around(usual, call, AggregateUDF::create_groups_accumulator)?) as _)
        })
    }

    fn state(&self, usual: &AggregateUDF, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let (fields, return_field) = self.fields(usual, &call.input_fields[0])?;
        usual.state_fields(StateFieldsArgs { input_fields: &fields, return_field, ..call })
    }
}

/// An accumulator of a wide type, for values and results of a narrow one.
#[derive(Debug)]
struct Widened<A> {
    inner: A,
    wide: DataType,
    narrow: DataType,
    /// Whether a batch's total may stand for its rows.
    takes_subtotals: bool,
}

impl<A> Widened<A> {
    fn widen(&self, values: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
        let integers = match values[0].data_type() {
            DataType::Int64 | DataType::Duration(_) => cast(&values[0], &DataType::Int64)?,
            _ => return Ok([cast(&values[0], &self.wide)?]),
        };
        let integers = integers.as_primitive::<Int64Type>();
        let wide = match self.takes_subtotals && integers.null_count() < integers.len() {
            true if integers.null_count() == 0 => {
                Decimal128Array::from(vec![exact_sum(integers.values())])
            }
            true => {
                Decimal128Array::from(vec![integers.iter().flatten().map(i128::from).sum::<i128>()])
            }
            false => integers.unary::<_, Decimal128Type>(i128::from),
        };
        Ok([Arc::new(wide.with_data_type(WIDE_INTEGER))])
    }

    fn narrow(&self, totals: &dyn Array) -> Result<ArrayRef> {
        // A cast gives NULL for what does not fit.
        let narrowed = match self.narrow {
            DataType::Duration(_) => cast(&cast(totals, &DataType::Int64)?, &self.narrow)?,
            _ => cast(totals, &self.narrow)?,
        };
        match narrowed.null_count() == totals.null_count() && fit_their_precision(&narrowed) {
            true => Ok(narrowed),
            false => Err(out_of_range("a sum", &self.narrow)),
        }
    }
}

/// Adding the halves apart cannot overflow, and is vectorised.
fn exact_sum(values: &[i64]) -> i128 {
    let subtotal = |values: &[i64]| {
        let add = |(high, low): (i64, i64), value: &i64| {
            (high + (value >> 32), low + (value & 0xffff_ffff))
        };
        let (high, low) = values.iter().fold((0, 0), add);
        (i128::from(high) << 32) + i128::from(low)
    };
    values.chunks(1 << 30).map(subtotal).sum()
}

impl Accumulator for Widened<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(&self.widen(values)?)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(&self.widen(values)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        match (self.inner.evaluate()?, &self.narrow) {
            // A window asks for each row, so the common case makes no array.
            (ScalarValue::Decimal128(Some(total), ..), DataType::Int64) => {
                let total = i64::try_from(total).map_err(|_| out_of_range("a sum", &self.narrow));
                Ok(total?.into())
            }
            (total, _) => ScalarValue::try_from_array(&self.narrow(&total.to_array()?)?, 0),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.inner.size()
    }
}

impl GroupsAccumulator for Widened<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.inner.update_batch(&self.widen(values)?, groups, filter, group_count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(&self.widen(values)?, filter)
    }

    fn evaluate(&mut self, emitted: EmitTo) -> Result<ArrayRef> {
        let totals = self.inner.evaluate(emitted)?;
        self.narrow(&totals)
    }

    fn state(&mut self, emitted: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(emitted)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.inner.merge_batch(states, groups, count)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

/// For the types that have no wider one.
#[derive(Debug)]
struct CheckedSum(ScalarValue);

impl Accumulator for CheckedSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        fn total<T: ArrowPrimitiveType>(terms: &dyn Array) -> Option<ScalarValue> {
            let total = sum_checked(terms.as_primitive::<T>()).ok()?;
            ScalarValue::new_primitive::<T>(total, terms.data_type()).ok()
        }
        let terms = concat(&[&self.0.to_array()?, &cast(&values[0], &self.0.data_type())?])?;
        let total = match terms.data_type() {
            DataType::Interval(IntervalUnit::YearMonth) => total::<IntervalYearMonthType>,
            DataType::Interval(IntervalUnit::DayTime) => total::<IntervalDayTimeType>,
            DataType::Interval(_) => total::<IntervalMonthDayNanoType>,
            _ => total::<Decimal256Type>,
        };
        self.0 = total(&terms).ok_or_else(|| out_of_range("a sum", terms.data_type()))?;
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        match fit_their_precision(&self.0.to_array()?) {
            true => Ok(self.0.clone()),
            false => Err(out_of_range("a sum", &self.0.data_type())),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0.clone()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}
