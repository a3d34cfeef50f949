//! DataFusion still takes a grouping's keys for unique after `unnest`, outer joins and grouping sets,
//! and then drops a DISTINCT, a join, or keys of a sort or a grouping. Those rules are shown no keys.
//!
//! <https://github.com/apache/datafusion/issues/24787>

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchemaRef, FunctionalDependencies, Result};
use datafusion::logical_expr::{Distinct, LogicalPlan};

pub(super) fn forget(plan: LogicalPlan) -> Result<LogicalPlan> {
    let forget_own = |mut plan: LogicalPlan| {
        let Some(schema) = own_schema(&mut plan).filter(|schema| has_keys(schema)) else {
            return Ok(Transformed::no(plan));
        };
        let bare = schema.as_ref().clone();
        *schema = Arc::new(bare.with_functional_dependencies(FunctionalDependencies::empty())?);
        Ok(Transformed::yes(plan))
    };
    plan.transform_up_with_subqueries(forget_own).data()
}

/// For a rule that visits each node, and looks only at the schema of its input.
pub(super) fn forget_if_seen(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Sort(_) | LogicalPlan::Distinct(_) if has_keys(plan.schema()) => forget(plan),
        _ => Ok(plan),
    }
}

fn has_keys(schema: &DFSchemaRef) -> bool {
    !schema.functional_dependencies().is_empty()
}

fn own_schema(plan: &mut LogicalPlan) -> Option<&mut DFSchemaRef> {
    Some(match plan {
        LogicalPlan::Aggregate(node) => &mut node.schema,
        LogicalPlan::Distinct(Distinct::On(node)) => &mut node.schema,
        LogicalPlan::EmptyRelation(node) => &mut node.schema,
        LogicalPlan::Join(node) => &mut node.schema,
        LogicalPlan::Projection(node) => &mut node.schema,
        LogicalPlan::RecursiveQuery(node) => &mut node.schema,
        LogicalPlan::SubqueryAlias(node) => &mut node.schema,
        LogicalPlan::TableScan(node) => &mut node.projected_schema,
        LogicalPlan::Union(node) => &mut node.schema,
        LogicalPlan::Unnest(node) => &mut node.schema,
        LogicalPlan::Window(node) => &mut node.schema,
        _ => return None,
    })
}
