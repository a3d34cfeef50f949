//! To push a filter below a projection, DataFusion puts a copy of a column's expression in place of
//! each of its uses. Through steps such as `SELECT x * x + x AS x`, the filter grows exponentially.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/push_down_filter.rs>, `rewrite_projection`

use datafusion::common::HashMap;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use crate::compat::optimizer::Rewritten;

/// The most nodes that copies of expressions may add to a filter in one step.
const MOST_COPIED_NODES: usize = 256;

/// Applies the `rule` that pushes filters down, except where one would grow too much.
pub(in crate::compat) fn bound_growth(
    plan: LogicalPlan,
    rule: &dyn Fn(LogicalPlan) -> Rewritten,
) -> Rewritten {
    let (mut conditions, mut below) = (Vec::new(), &plan);
    while let LogicalPlan::Filter(filter) = below {
        conditions.push(&filter.predicate);
        below = &filter.input;
    }
    match below {
        LogicalPlan::Projection(projection)
            if copied_nodes(&conditions, projection) > MOST_COPIED_NODES =>
        {
            Ok(Transformed::no(plan))
        }
        _ => rule(plan),
    }
}

/// What every use of a column but the first would add to `conditions`.
fn copied_nodes(conditions: &[&Expr], projection: &Projection) -> usize {
    let mut uses = HashMap::new();
    conditions.iter().for_each(|condition| condition.add_column_ref_counts(&mut uses));
    let added = uses.into_iter().filter(|&(_, count)| count > 1).filter_map(|(column, count)| {
        let definition = &projection.expr[projection.schema.maybe_index_of_column(column)?];
        Some((count - 1) * operations(definition))
    });
    added.sum()
}

fn operations(expr: &Expr) -> usize {
    let mut count = 0;
    let _ = expr.apply(|part| {
        count += usize::from(!matches!(part, Expr::Column(_) | Expr::Alias(_)));
        Ok(TreeNodeRecursion::Continue)
    });
    count
}
