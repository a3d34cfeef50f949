//! DataFusion's simplifier, from which the expressions that it gets wrong are hidden while it runs.

mod bit_identities;
mod function_identities;
mod guarded_branches;
mod in_lists;
mod unwrapped_casts;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

pub(crate) use self::unwrapped_casts::drops_digits;
use crate::compat::values;
use crate::exprs::{Identity, as_call, rewrite_named, visible_columns};

/// One cycle can uncover a form that must be hidden from the next.
const MOST_CYCLES: usize = 3;

/// It takes the place of DataFusion's rule.
#[derive(Debug)]
pub(super) struct Simplify;

impl OptimizerRule for Simplify {
    fn name(&self) -> &str {
        "simplify_expressions"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let columns = match &plan {
            // Its filters may name columns that it does not give.
            LogicalPlan::TableScan(scan) if !scan.filters.is_empty() => {
                let (name, whole) = (scan.table_name.clone(), scan.source.schema());
                Arc::new(DFSchema::try_from_qualified_schema(name, &whole)?)
            }
            other => visible_columns(other),
        };
        let context = SimplifyContext::builder()
            .with_schema(columns)
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time())
            .build();
        rewrite_named(plan, |expr| simplify(expr, &context))
    }
}

/// Folds the constants of `expr`, and applies the identities that hold.
pub(crate) fn simplify(mut expr: Expr, context: &SimplifyContext) -> Result<Transformed<Expr>> {
    let simplifier = ExprSimplifier::new(context.clone()).with_max_cycles(1);
    for _ in 0..MOST_CYCLES {
        let hidden = expr.transform_up(|part| hide(part, context.schema()))?.data;
        let (simplified, _) = simplifier.simplify_with_cycle_count_transformed(hidden)?;
        expr = simplified.data.transform_up(|part| Ok(Transformed::yes(reveal(part))))?.data;
        if !simplified.transformed {
            break;
        }
    }
    // Hiding, and DataFusion's reordering of operands, may change it unannounced.
    Ok(Transformed::yes(expr))
}

fn hide(expr: Expr, columns: &DFSchema) -> Result<Transformed<Expr>> {
    let expr = bit_identities::hide(function_identities::hide(in_lists::hide(expr)));
    let expr = unwrapped_casts::hide(guarded_branches::hide(expr, columns), columns);
    Ok(Transformed::yes(values::repair_operator(expr, columns)?.data))
}

fn reveal(mut expr: Expr) -> Expr {
    match (as_call::<Identity>(&expr).is_some(), &mut expr) {
        (true, Expr::ScalarFunction(call)) => call.args.swap_remove(0),
        _ => values::plain_operator(guarded_branches::reveal(expr)),
    }
}

/// Puts `cover` around `expr`.
fn wrap(expr: &mut Expr, cover: fn(Expr) -> Expr) {
    *expr = cover(std::mem::take(expr));
}
