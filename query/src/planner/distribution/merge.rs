//! An aggregate in two steps: a partial one of each shard, and their merge.
//!
//! Wherever it can be, the partial one is an ordinary aggregate, for which a worker finds its kernels.

use std::sync::Arc;

use compute_bridge::{FloatType, Function, Reduce};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, ScalarUDF, cast, lit, when,
};

use super::Distribution;
use super::split::is_search;
use crate::exprs::build::{Build, as_exprs, by_position, named};
use crate::exprs::{CheckedCast, MergeOf, StateOf};
use crate::functions::Elementwise;
use crate::functions::aggregates::{ReduceTensors, Statistic};
use crate::types::tensor::TensorType;

/// Each gives the same of its own results as of all rows.
const SELF_MERGING: [&str; 7] =
    ["min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor"];
/// The starts of the names of those whose states are small, and mean the same on every machine.
const WITH_STATES: [&str; 8] =
    ["avg", "var", "stddev", "covar", "corr", "regr_", "arg_min", "arg_max"];
/// It holds any integer of 64 bits, so that only the total must fit.
const WIDE_INTEGER: DataType = DataType::Decimal128(20, 0);

impl Distribution<'_> {
    pub(super) fn merged(&mut self, aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
        let (original, input) = (LogicalPlan::Aggregate(aggregate.clone()), &*aggregate.input);
        let Some(split) = self.scans.split(input).filter(|_| !is_search(&original)) else {
            return Ok(None);
        };
        let Some((steps, results)) = Steps::of(aggregate) else {
            return self.refuse("an aggregate needs all its rows in one place");
        };
        let names = by_position(aggregate.group_expr.len() + steps.partials.len());
        let keys = as_exprs(&names[..aggregate.group_expr.len()]);
        let fragment = input.clone().aggregate(aggregate.group_expr.clone(), steps.partials)?;
        let Some(rows) = self.gathered_below(fragment.rename(&names)?, split)? else {
            return Ok(None);
        };
        let outputs = keys.iter().cloned().chain(results).zip(original.columns());
        let outputs = outputs.map(|(value, name)| named(value, &name)).collect();
        rows.aggregate(keys, steps.merges)?.project(outputs).map(Some)
    }
}

pub(super) fn is_mergeable(aggregate: &Aggregate) -> bool {
    Steps::of(aggregate).is_some()
}

struct Steps<'a> {
    columns: &'a DFSchema,
    keys: usize,
    partials: Vec<Expr>,
    /// Over the keys and the partial aggregates, which are named by their positions.
    merges: Vec<Expr>,
}

impl<'a> Steps<'a> {
    /// With each of the aggregates, over the merges.
    fn of(
        Aggregate { input, group_expr, aggr_expr, .. }: &'a Aggregate,
    ) -> Option<(Self, Vec<Expr>)> {
        let mut all = group_expr.iter().chain(aggr_expr);
        if all.any(|it| it.is_volatile() || matches!(it, Expr::GroupingSet(_))) {
            return None;
        }
        let (partials, merges) = Default::default();
        let mut steps = Self { columns: input.schema(), keys: group_expr.len(), partials, merges };
        let results = aggr_expr.iter().map(|it| steps.split(it.clone().unalias_nested().data));
        let results = results.collect::<Option<_>>()?;
        Some((steps, results))
    }

    fn split(&mut self, aggregate: Expr) -> Option<Expr> {
        let result = aggregate.get_type(self.columns).ok()?;
        let Expr::AggregateFunction(call) = aggregate else { return None };
        let (function, value) = (&call.func, call.params.args.first()?);
        if call.params.distinct || !call.params.order_by.is_empty() {
            return None;
        }
        let (name, own_type) = (function.name(), value.get_type(self.columns).ok()?);
        let with = |func: Arc<AggregateUDF>| AggregateFunction { func, ..call.clone() };
        let tensors = function.inner().downcast_ref::<ReduceTensors>();
        Some(match (name, tensors.map(|it| it.reduce)) {
            (_, Some(Reduce::Mean)) => self.mean_of_means(&call, result)?,
            _ if tensors.is_some() || SELF_MERGING.contains(&name) => {
                self.both(call.clone(), function)
            }
            ("count", _) => {
                let total = self.both(call.clone(), &sum_udaf());
                when(total.clone().is_not_null(), total).otherwise(lit(0_i64)).ok()?
            }
            ("sum", _) => {
                let mut partial = call.clone();
                if own_type.is_integer() {
                    partial.params.args[0] = cast(value.clone(), WIDE_INTEGER);
                }
                cast(self.both(partial, function), result)
            }
            ("avg", _) if own_type == DataType::Float64 => {
                let total = self.both(with(sum_udaf()), &sum_udaf());
                total / cast(self.both(with(count_udaf()), &sum_udaf()), own_type)
            }
            _ if function.inner().is::<Statistic>()
                || WITH_STATES.iter().any(|it| name.starts_with(it))
                    && call.params.args.len() <= 2
                    && !matches!(result, DataType::Duration(_)) =>
            {
                let field = |it: &Expr| it.to_field(self.columns).ok().map(|(_, field)| field);
                let arguments = call.params.args.iter().map(field).collect::<Option<_>>()?;
                let merge = MergeOf::new(function.clone(), arguments).into();
                self.both(with(Arc::new(StateOf(function.clone()).into())), &merge)
            }
            _ => return None,
        })
    }

    /// The sums of FLOAT vectors might overflow where their mean does not.
    fn mean_of_means(&mut self, call: &AggregateFunction, result: DataType) -> Option<Expr> {
        let checked =
            |value, wanted| ScalarUDF::from(CheckedCast::new(wanted, false)).call(vec![value]);
        let wide = TensorType { dtype: FloatType::F64, ..TensorType::of(&result)? }.data_type();
        let mean = checked(self.partial(call.clone()), wide);
        let count = cast(
            self.partial(AggregateFunction { func: count_udaf(), ..call.clone() }),
            DataType::Float64,
        );
        let weighted = Elementwise::call(Function::Multiply, vec![mean, count.clone()]);
        let total = self.merge(&ReduceTensors::new(Reduce::Sum).into(), weighted);
        let count = self.merge(&sum_udaf(), count);
        Some(checked(Elementwise::call(Function::Divide, vec![total, count]), result))
    }

    fn both(&mut self, partial: AggregateFunction, merge: &AggregateUDF) -> Expr {
        let partial = self.partial(partial);
        self.merge(merge, partial)
    }

    fn partial(&mut self, call: AggregateFunction) -> Expr {
        let number = number_among(&mut self.partials, Expr::AggregateFunction(call), "partial");
        Column::from_name((self.keys + number).to_string()).into()
    }

    fn merge(&mut self, function: &AggregateUDF, partial: Expr) -> Expr {
        let number = number_among(&mut self.merges, function.call(vec![partial]), "merged");
        Column::from_name(format!("__merged_{number}")).into()
    }
}

/// The number of `call` among `calls`, to which it is added if it is new.
fn number_among(calls: &mut Vec<Expr>, call: Expr, role: &str) -> usize {
    calls.iter().position(|known| known.clone().unalias() == call).unwrap_or_else(|| {
        calls.push(call.alias(format!("__{role}_{}", calls.len())));
        calls.len() - 1
    })
}
