//! Questions about plans and expressions that more than one rule asks.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    AggregateUDFImpl, Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition, WindowUDFImpl,
};

use crate::exprs::any_part;

/// Whether `expr` names no columns but those of `plan`.
pub(crate) fn is_over(expr: &Expr, plan: &LogicalPlan) -> bool {
    expr.column_refs().iter().all(|column| plan.schema().has_column(column))
}

pub(crate) fn varies_between_calls(expr: &Expr) -> bool {
    any_part(expr, Expr::is_volatile_node)
}

/// Whether equal values of `key` have equal bytes.
pub(crate) fn is_exact_key(key: &Expr, schema: &DFSchema) -> bool {
    fn is_exact(data_type: &DataType) -> bool {
        match data_type {
            DataType::Dictionary(_, values) => is_exact(values),
            DataType::Interval(_) => false,
            other => !other.is_floating() && !other.is_nested(),
        }
    }
    key.get_type(schema).is_ok_and(|data_type| is_exact(&data_type))
}

pub(crate) fn is_call_to<F: AggregateUDFImpl>(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(call) if call.func.inner().downcast_ref::<F>().is_some())
}

pub(crate) fn is_window_call_to<F: WindowUDFImpl>(call: &WindowFunction) -> bool {
    match &call.fun {
        WindowFunctionDefinition::WindowUDF(function) => {
            function.inner().downcast_ref::<F>().is_some()
        }
        WindowFunctionDefinition::AggregateUDF(_) => false,
    }
}

/// What a call over a window is as a plain aggregate, if it is one, and its parts.
pub(crate) fn as_window_aggregate(expr: &Expr) -> Option<(Expr, WindowFunctionParams)> {
    let Expr::WindowFunction(call) = expr.clone().unalias_nested().data else { return None };
    let WindowFunctionDefinition::AggregateUDF(function) = call.fun else { return None };
    let WindowFunctionParams { args, filter, distinct, .. } = call.params.clone();
    let aggregate = AggregateFunction::new_udf(function, args, distinct, filter, Vec::new(), None);
    Some((Expr::AggregateFunction(aggregate), call.params))
}

pub(crate) fn has_subqueries(plan: &LogicalPlan) -> bool {
    !matches!(
        plan.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop)),
        Ok(TreeNodeRecursion::Continue)
    )
}

/// Whether the rows of `plan` come in an order that the user asked for, which a kernel would not keep.
pub(crate) fn is_ordered(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) => false,
        other => matches!(other.inputs()[..], [input] if is_ordered(input)),
    }
}
