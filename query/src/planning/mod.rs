//! From SQL text to a typed logical plan: type names, operators, and calls that depend on types.

mod look_ups;
mod memberships;
mod operators;
mod resolve;
mod type_names;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::utils::merge_schema;

pub(crate) use self::operators::TensorOperators;
pub(crate) use self::resolve::ResolveCalls;
pub(crate) use self::type_names::TensorTypeNames;

/// The columns that the expressions of `plan` may name.
pub(crate) fn visible_columns(plan: &LogicalPlan) -> Arc<DFSchema> {
    match plan.inputs()[..] {
        [] => plan.schema().clone(),
        [input] => input.schema().clone(),
        ref inputs => Arc::new(merge_schema(inputs)),
    }
}
