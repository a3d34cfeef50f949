//! In merging a filter's comparisons of one column, DataFusion expects the literal on the right. It
//! takes `x = 1 AND 1 = x` for a contradiction, and `1 <= x AND 1 < x` for the first of the two.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/simplify_expressions/simplify_predicates.rs>

use std::mem::{swap, take};

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use crate::compat::values::canonical;

/// Pushing a filter down can put a literal in place of any column, so this is done at each step.
pub(super) fn put_literals_last(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Filter(filter) = &mut plan {
        let mut conditions = vec![&mut filter.predicate];
        while let Some(condition) = conditions.pop() {
            match condition {
                Expr::Alias(alias) => conditions.push(&mut alias.expr),
                Expr::BinaryExpr(comparison) => match comparison.op {
                    Operator::And => {
                        conditions.extend([&mut *comparison.left, &mut *comparison.right])
                    }
                    _ => put_literal_last(comparison)?,
                },
                _ => {}
            }
        }
    }
    Ok(plan)
}

fn put_literal_last(BinaryExpr { left, op, right }: &mut BinaryExpr) -> Result<()> {
    let Some(swapped) = op.swap().filter(|_| op.supports_propagation()) else { return Ok(()) };
    if left.as_literal().is_some() && right.as_literal().is_none() {
        swap(left, right);
        *op = swapped;
    }
    // Literals are compared by their bits.
    if right.as_literal().is_some() {
        **right = canonical(take(&mut **right), &DFSchema::empty())?.data;
    }
    Ok(())
}
