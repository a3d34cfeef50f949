//! Repairs to DataFusion, a file for each fault.
//!
//! Each file has a test of its name, in `tests/compat` or `tests/suite/upstream`, that fails once
//! DataFusion no longer has the fault. Then the file can go.

pub(crate) mod bags;
pub(crate) mod empty_subquery;
pub(crate) mod files;
pub(crate) mod optimizer;
pub(crate) mod resources;
pub(crate) mod syntax;
pub(crate) mod values;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::SessionContext;

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    syntax::install(context)?;
    files::install(context)?;
    values::install(context)?;
    optimizer::install(context);
    resources::install(context)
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
