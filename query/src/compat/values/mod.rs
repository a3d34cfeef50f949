//! Faults in the values that functions, operators and aggregates give.
//!
//! The optimiser and the lowering rules see plain operators and DataFusion's own aggregates. What
//! must stand in for those is put in afterwards, by [`repair`], and for as long as constants are folded.

mod decimals_and_floats;
mod distinct_xor;
mod endless_frames;
mod equals_any;
mod far_dates;
mod float_extremes;
mod frozen_in_lists;
mod halves;
mod indexed_array_agg;
mod interval_order;
mod lag_defaults;
mod lost_results;
mod nan_and_zero;
mod nulls_in_lists;
mod overflow;
mod repeated_sort_keys;
mod reversed_distinct;
mod rounded_decimals;
mod sliding_frames;
mod time_arithmetic;
pub(crate) mod unfinished_peers;
mod unknown_bounds;
mod unsigned_counts;
mod wrapping_sums;
mod zoneless_times;

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::base_type;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::planner::RawWindowExpr;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition,
};
use datafusion::prelude::SessionContext;

pub(crate) use self::decimals_and_floats::{keep_digits, unify, unify_columns, union};
pub(in crate::compat) use self::equals_any::are_among;
use self::equals_any::equals_any;
pub(crate) use self::equals_any::{spell_any, with_short_lists_spelled_out};
pub(crate) use self::frozen_in_lists::as_equals_any;
pub(crate) use self::halves::widened;
pub(crate) use self::nan_and_zero::{canonical, canonical_array, uncanonical};
pub(crate) use self::rounded_decimals::FixRoundedTypes;
use super::resources::constant_lists;
use crate::exprs::{any_part, rewrite_named, visible_columns};

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    zoneless_times::install(context)?;
    equals_any::install(context);
    far_dates::install(context)?;
    lag_defaults::install(context)?;
    unsigned_counts::install(context)
}

fn mentions_halves(data_type: &DataType) -> bool {
    match base_type(data_type) {
        DataType::Struct(fields) => fields.iter().any(|it| mentions_halves(it.data_type())),
        other => other == DataType::Float16,
    }
}

/// Repairs an expression that has just been bound, before anything relies on its type.
pub(crate) fn repair_bound(expr: Expr, columns: &DFSchema) -> Result<Expr> {
    let is_awkward = |it: &DataType| it.is_decimal() || mentions_halves(it);
    let has_awkward_numbers = columns.fields().iter().any(|it| is_awkward(it.data_type()))
        || any_part(&expr, |part| match part {
            Expr::Cast(it) => is_awkward(it.field.data_type()),
            Expr::TryCast(it) => is_awkward(it.field.data_type()),
            Expr::ScalarFunction(it) => matches!(it.name(), "arrow_cast" | "arrow_try_cast"),
            other => other.as_literal().is_some_and(|it| is_awkward(&it.data_type())),
        });
    let repair = |mut part| {
        if has_awkward_numbers {
            part = halves::with_wide_operands(part, columns)?;
            decimals_and_floats::reconcile(&mut part, columns);
        }
        time_arithmetic::repair(&mut part, columns);
        nulls_in_lists::sort_last(&mut part);
        indexed_array_agg::repair(&mut part);
        Ok(Transformed::yes(part))
    };
    expr.transform_up(repair).data()
}

/// Readies an optimised plan for execution. Lowered nodes call [`repair_expr`] themselves.
pub(crate) fn repair(plan: LogicalPlan) -> Result<LogicalPlan> {
    let repair_node = |plan: LogicalPlan| {
        if let LogicalPlan::Extension(_) | LogicalPlan::TableScan(_) | LogicalPlan::Unnest(_) = plan
        {
            return Ok(Transformed::no(plan));
        }
        let columns = visible_columns(&plan);
        let pruning = nan_and_zero::conditions_that_prune(&plan);
        let mut plan = rewrite_named(plan, |expr| repair_expr(expr, &columns))?.data;
        match &mut plan {
            LogicalPlan::Filter(filter) => {
                filter.predicate = pruning.into_iter().fold(take(&mut filter.predicate), Expr::and);
            }
            LogicalPlan::Projection(it) => {
                it.expr.iter_mut().for_each(constant_lists::guard_column)
            }
            LogicalPlan::Sort(sort) => {
                sort.expr.iter_mut().try_for_each(|key| repair_key(&mut key.expr, &columns))?
            }
            other => nan_and_zero::canonicalise_keys(other)?,
        }
        interval_order::with_own_keys(plan).map(Transformed::yes)
    };
    plan.transform_up_with_subqueries(repair_node).data()
}

/// Readies an optimised expression for execution.
pub(crate) fn repair_expr(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        match &mut part {
            Expr::AggregateFunction(call) => {
                reversed_distinct::repair(call);
                let params = &mut call.params;
                repeated_sort_keys::remove(&mut params.order_by);
                params.order_by.iter_mut().try_for_each(|it| repair_key(&mut it.expr, columns))?;
                // With DISTINCT, the key must stay the same expression as the value.
                if let (true, [_], [value, ..]) =
                    (params.distinct, &params.order_by[..], &mut params.args[..])
                {
                    repair_key(value, columns)?;
                }
                repair_aggregate(&mut call.func, &mut params.args, params.distinct, columns)?;
            }
            Expr::WindowFunction(call) => {
                lag_defaults::respect_own_row(call);
                let WindowFunction { fun, params } = &mut **call;
                endless_frames::shorten(&mut params.window_frame);
                repeated_sort_keys::remove(&mut params.order_by);
                let order = params.order_by.iter_mut().map(|key| &mut key.expr);
                order.chain(&mut params.partition_by).try_for_each(|it| repair_key(it, columns))?;
                if let WindowFunctionDefinition::AggregateUDF(aggregate) = fun {
                    repair_aggregate(aggregate, &mut params.args, params.distinct, columns)?;
                    *aggregate = Arc::new(sliding_frames::repair(aggregate.clone()));
                }
            }
            Expr::ScalarFunction(_) => {
                part = repair_operator(part, columns)?.data;
                constant_lists::repair(&mut part, columns);
            }
            Expr::InList(test) if frozen_in_lists::is_at_risk(test) => {
                part = as_equals_any(test.clone())
            }
            _ => return repair_operator(part, columns),
        }
        Ok(Transformed::yes(part))
    })
}

/// Repairs the outermost operator or function of `expr`.
pub(super) fn repair_operator(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    overflow::check(expr, columns)?
        .transform_data(|expr| nan_and_zero::canonicalise_operands(expr, columns))?
        .transform_data(|expr| nulls_in_lists::compare_last(expr, columns))?
        .transform_data(|expr| Ok(lost_results::repair(expr)))
}

/// Undoes [`repair_operator`].
pub(super) fn plain_operator(expr: Expr) -> Expr {
    overflow::unchecked(nan_and_zero::uncanonical(expr))
}

/// What [`repair`] makes of a key of a sort.
pub(crate) fn sort_key(key: Expr, columns: &DFSchema) -> Result<Expr> {
    let mut key = repair_expr(key, columns)?.data;
    repair_key(&mut key, columns).map(|()| key)
}

/// For a key by which rows are sorted.
fn repair_key(key: &mut Expr, columns: &DFSchema) -> Result<()> {
    *key = canonical(unknown_bounds::declare(take(key), columns)?, columns)?.data;
    Ok(())
}

fn repair_aggregate(
    aggregate: &mut Arc<AggregateUDF>,
    arguments: &mut [Expr],
    is_distinct: bool,
    columns: &DFSchema,
) -> Result<()> {
    if let ("arg_min" | "arg_max", [_, key, ..]) = (aggregate.name(), &mut *arguments) {
        *key = canonical(take(key), columns)?.data;
    }
    let Some(value) = arguments.first_mut() else { return Ok(()) };
    let input = value.get_type(columns)?;
    if let Some(extreme) = interval_order::extreme(aggregate, &input) {
        *aggregate = Arc::new(extreme);
        return Ok(());
    }
    if is_distinct || nan_and_zero::compares_values(aggregate) {
        *value = canonical(take(value), columns)?.data;
    }
    let repaired = wrapping_sums::repair(aggregate, &input, is_distinct)
        .or_else(|| float_extremes::repair(aggregate, &input))
        .or_else(|| distinct_xor::repair(aggregate, is_distinct));
    if let Some(repaired) = repaired {
        *aggregate = Arc::new(repaired);
    }
    Ok(())
}

/// The call that DataFusion's planner would make of `raw`.
fn window_call(raw: RawWindowExpr) -> Expr {
    let mut call = WindowFunction::new(raw.func_def, raw.args);
    let params = &mut call.params;
    (params.partition_by, params.order_by) = (raw.partition_by, raw.order_by);
    (params.window_frame, params.filter) = (raw.window_frame, raw.filter);
    (params.null_treatment, params.distinct) = (raw.null_treatment, raw.distinct);
    call.into()
}
