//! A sliding frame subtracts the rows that leave it, so a float result keeps their NaNs and their
//! rounding. Aggregates that cannot subtract have no sliding frames at all.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-expr/src/window/sliding_aggregate.rs>

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

use crate::exprs::wrapped::{Made, wrapped};
use crate::exprs::{Accumulators, Sliding, Summary};

pub(super) fn repair(aggregate: Arc<AggregateUDF>) -> AggregateUDF {
    wrapped(aggregate, WithoutSubtraction)
}

struct WithoutSubtraction;

impl Accumulators for WithoutSubtraction {
    fn sliding(&self, usual: &Arc<AggregateUDF>, call: AccumulatorArgs<'_>) -> Made {
        let (name, gives_floats) = (usual.name(), call.return_type() == &DataType::Float64);
        let statistic = Statistic::named(name).filter(|_| gives_floats);
        if let Some(statistic) = statistic.filter(|_| !call.is_distinct) {
            return Ok(Box::new(Sliding::new(statistic)));
        }
        let rounds = statistic.is_some()
            || gives_floats && ["corr", "covar_", "regr_"].iter().any(|it| name.starts_with(it));
        match usual.create_sliding_accumulator(call.clone()) {
            // Lists and matrices would be too large to keep for each row of a frame.
            own if call.return_type().is_nested() => return own,
            // `bit_xor` would give 0 for a frame that has lost its last value.
            Ok(own) if own.supports_retract_batch() && !rounds && name != "bit_xor" => {
                return Ok(own);
            }
            _ => {}
        }
        let aggregate = AggregateExprBuilder::new(usual.clone(), call.exprs.to_vec())
            .schema(Arc::new(call.schema.clone()))
            .alias(call.name)
            .with_distinct(call.is_distinct)
            .with_ignore_nulls(call.ignore_nulls)
            .build()?;
        let is_small = |state: &DataType| state.is_primitive() || *state == DataType::Boolean;
        Ok(match aggregate.state_fields()?.iter().all(|field| is_small(field.data_type())) {
            true => Box::new(Sliding::new(States(aggregate))),
            false => Box::new(Recomputed { aggregate, frame: Vec::new() }),
        })
    }
}

/// The common aggregates of floats, which need no accumulator for each row.
#[derive(Debug, Clone, Copy)]
struct Statistic(fn(Moments) -> Option<f64>);

#[derive(Debug, Clone, Copy)]
struct Moments {
    count: f64,
    sum: f64,
    mean: f64,
    /// Of the distances from the mean.
    squares: f64,
}

impl Statistic {
    fn named(name: &str) -> Option<Self> {
        Some(Self(match name {
            "sum" => |it| Some(it.sum),
            "avg" => |it| Some(it.sum / it.count),
            "var" => |it| it.variance(1.0),
            "var_pop" => |it| it.variance(0.0),
            "stddev" => |it| it.variance(1.0).map(f64::sqrt),
            "stddev_pop" => |it| it.variance(0.0).map(f64::sqrt),
            _ => return None,
        }))
    }
}

impl Moments {
    fn of(value: f64) -> Self {
        let squares = if value.is_finite() { 0.0 } else { f64::NAN };
        Self { count: 1.0, sum: value, mean: value, squares }
    }

    fn variance(self, correction: f64) -> Option<f64> {
        (self.count > correction).then(|| self.squares / (self.count - correction))
    }
}

impl Summary for Statistic {
    type Total = Moments;

    fn of_rows(&self, values: &[ArrayRef]) -> Result<Vec<Option<Moments>>> {
        Ok(values[0].as_primitive::<Float64Type>().iter().map(|it| it.map(Moments::of)).collect())
    }

    fn merge(&self, older: &Moments, newer: &Moments) -> Result<Moments> {
        let count = older.count + newer.count;
        let (step, share) = (newer.mean - older.mean, newer.count / count);
        Ok(Moments {
            count,
            sum: older.sum + newer.sum,
            mean: older.mean + step * share,
            squares: older.squares + newer.squares + step * step * older.count * share,
        })
    }

    fn result(&self, total: Option<Moments>) -> Result<ScalarValue> {
        Ok(total.and_then(self.0).into())
    }
}

/// Any aggregate whose partial states have a fixed size.
#[derive(Debug)]
struct States(AggregateFunctionExpr);

impl States {
    fn merged(&self, states: &[&Vec<ArrayRef>]) -> Made {
        let mut accumulator = self.0.create_accumulator()?;
        states.iter().try_for_each(|state| accumulator.merge_batch(state))?;
        Ok(accumulator)
    }
}

fn state_of(mut accumulator: Box<dyn Accumulator>) -> Result<Vec<ArrayRef>> {
    accumulator.state()?.iter().map(ScalarValue::to_array).collect()
}

impl Summary for States {
    type Total = Vec<ArrayRef>;

    fn of_rows(&self, values: &[ArrayRef]) -> Result<Vec<Option<Self::Total>>> {
        let of_row = |row| {
            let mut accumulator = self.0.create_accumulator()?;
            accumulator.update_batch(&Vec::from_iter(values.iter().map(|it| it.slice(row, 1))))?;
            state_of(accumulator).map(Some)
        };
        (0..values[0].len()).map(of_row).collect()
    }

    fn merge(&self, older: &Self::Total, newer: &Self::Total) -> Result<Self::Total> {
        state_of(self.merged(&[older, newer])?)
    }

    fn result(&self, total: Option<Self::Total>) -> Result<ScalarValue> {
        self.merged(total.as_ref().as_slice())?.evaluate()
    }
}

/// An aggregate whose state grows with its rows, and which is computed afresh for each frame.
#[derive(Debug)]
struct Recomputed {
    aggregate: AggregateFunctionExpr,
    frame: Vec<ArrayRef>,
}

impl Accumulator for Recomputed {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if self.frame.is_empty() {
            self.frame = values.to_vec();
            return Ok(());
        }
        for (column, entering) in self.frame.iter_mut().zip(values) {
            *column = concat(&[&*column, entering])?;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (column, leaving) in self.frame.iter_mut().zip(values) {
            *column = column.slice(leaving.len(), column.len() - leaving.len());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = self.aggregate.create_accumulator()?;
        if !self.frame.is_empty() {
            accumulator.update_batch(&self.frame)?;
        }
        accumulator.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's accumulator is never merged")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's accumulator is never merged")
    }

    fn size(&self) -> usize {
        self.frame.iter().map(|column| column.get_array_memory_size()).sum()
    }
}
