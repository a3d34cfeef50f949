use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::inspect::visible_columns;

/// Replaces each expression of `plan` for which `replacement` gives one, from the inside out.
/// Columns keep their names.
pub(crate) fn rewrite_expressions(
    plan: LogicalPlan,
    replacement: impl Fn(&Expr, &DFSchema) -> Result<Option<Expr>>,
) -> Result<LogicalPlan> {
    let rewrite_node = |plan: LogicalPlan| {
        let (columns, names) = (visible_columns(&plan), NamePreserver::new(&plan));
        plan.map_expressions(|expr| {
            // Saving a name prints the whole expression, which most do not need.
            if !expr.exists(|part| Ok(replacement(part, &columns)?.is_some()))? {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            let rewritten = expr.transform_up(|part| {
                Ok(replacement(&part, &columns)?.map_or(Transformed::no(part), Transformed::yes))
            });
            Ok(rewritten?.update_data(|expr| name.restore(expr)))
        })
    };
    plan.transform_up_with_subqueries(rewrite_node).data()
}

/// Rewrites each computed expression of the top node of `plan`. Its columns keep their names.
pub(crate) fn rewrite_named(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    let named = |expr: Expr| {
        if matches!(expr, Expr::Column(_) | Expr::Literal(..)) {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        let Transformed { data, transformed, .. } = rewrite(expr)?;
        Ok(Transformed::new_transformed(name.restore(data), transformed))
    };
    plan.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(named),
        _ => named(expr),
    })
}
