//! Arrow compares intervals field by field, so 48 hours are less than a day. In SQL a day has 24
//! hours and a month 30 days. Intervals are compared in a form with those carried, but a result keeps
//! its own form, since 45 days and a month and a half do not add alike to a date.
//!
//! <https://github.com/apache/arrow-rs/blob/59.0.0/arrow-buffer/src/interval.rs>

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::{
    Accumulator, Aggregate, AggregateUDF, ColumnarValue, Expr, ExprSchemable, LogicalPlan,
    ScalarFunctionArgs, ScalarUDF,
};

use crate::exprs::Adaptation;
use crate::exprs::adapted::adapted;
use crate::exprs::build::{Build, named};
use crate::exprs::wrapped::with_accumulators;

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const DAY: i128 = 86_400_000_000_000;
const MONTH: i128 = 30 * DAY;

fn nanoseconds(it: IntervalMonthDayNano) -> i128 {
    i128::from(it.months) * MONTH + i128::from(it.days) * DAY + i128::from(it.nanoseconds)
}

/// Equal intervals have one such form, and the order of its fields is that of its length.
pub(super) fn carried(interval: IntervalMonthDayNano) -> IntervalMonthDayNano {
    let total = nanoseconds(interval);
    let clamped = |count: i128| count.clamp(i32::MIN.into(), i32::MAX.into());
    let months = clamped(total / MONTH);
    let days = clamped((total - months * MONTH) / DAY);
    let rest = total - months * MONTH - days * DAY;
    IntervalMonthDayNano::new(months as i32, days as i32, rest as i64)
}

/// `min` or `max` of intervals.
pub(super) fn extreme(aggregate: &Arc<AggregateUDF>, input: &DataType) -> Option<AggregateUDF> {
    let sign = if aggregate.is_descending().filter(|_| *input == INTERVAL)? { 1 } else { -1 };
    Some(with_accumulators(aggregate.clone(), move |_, _| {
        Ok(Box::new(Extreme { sign, best: None }))
    }))
}

#[derive(Debug)]
struct Extreme {
    sign: i128,
    best: Option<IntervalMonthDayNano>,
}

impl Accumulator for Extreme {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<IntervalMonthDayNanoType>().iter().flatten();
        self.best = values.chain(self.best).max_by_key(|&it| self.sign * nanoseconds(it));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::IntervalMonthDayNano(self.best))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// `greatest`, `least` or `nullif` of intervals.
pub(super) fn choice(usual: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    if Choice::is_around(&usual) { usual } else { Arc::new(adapted(usual, Choice)) }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Choice;

impl Adaptation for Choice {
    fn invoke(&self, usual: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let given = ColumnarValue::values_to_arrays(&call.args)?;
        let given: Vec<&IntervalMonthDayNanoArray> =
            given.iter().filter_map(|it| it.as_primitive_opt()).collect();
        let compared = |it: &&IntervalMonthDayNanoArray| {
            ColumnarValue::Array(Arc::new(it.unary::<_, IntervalMonthDayNanoType>(carried)))
        };
        call.args = given.iter().map(compared).collect();
        let chosen = usual.invoke_with_args(call)?.into_array(1)?;
        let chosen = chosen.as_primitive::<IntervalMonthDayNanoType>().iter().enumerate();
        let own_forms = chosen.map(|(row, chosen)| {
            let mut forms = given.iter().flat_map(|it| it.iter().nth(row)).flatten();
            forms.find(|&it| Some(carried(it)) == chosen)
        });
        Ok(ColumnarValue::Array(Arc::new(own_forms.collect::<IntervalMonthDayNanoArray>())))
    }
}

/// Has each group show the interval of one of its rows, in place of its key.
pub(super) fn with_own_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) = &plan else {
        return Ok(plan);
    };
    let is_interval = |key: &Expr| key.get_type(input.schema()).is_ok_and(|it| it == INTERVAL);
    if !group_expr.iter().any(is_interval) {
        return Ok(plan);
    }
    let (columns, mut calls) = (plan.columns(), aggr_expr.clone());
    let mut shown: Vec<_> = columns.iter().cloned().map(Expr::Column).collect();
    for (at, key) in group_expr.iter().enumerate().filter(|(_, key)| is_interval(key)) {
        let name = format!("__own_key{at}");
        let own = super::nan_and_zero::uncanonical(key.clone().unalias());
        calls.push(first_value_udaf().call(vec![own]).alias(&name));
        shown[at] = named(Expr::Column(name.into()), &columns[at]);
    }
    input.as_ref().clone().aggregate(group_expr.clone(), calls)?.project(shown)
}
