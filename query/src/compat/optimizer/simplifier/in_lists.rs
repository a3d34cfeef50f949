//! The simplifier intersects and subtracts IN lists as if neither the value nor an item could be NULL,
//! and as if items that are spelled differently differed. It also takes `x IN ((SELECT …))` for a test
//! against all rows of the subquery.
//!
//! <https://github.com/apache/datafusion/issues/24246>

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::wrap;
use crate::exprs::Identity;

/// Almost any condition can be simplified into a list, so few are left in sight.
pub(super) fn hide(mut expr: Expr) -> Expr {
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            for operand in [left, right] {
                if !is_safe_under(*op, operand) {
                    wrap(operand, Identity::opaque);
                }
            }
        }
        Expr::InList(test) => {
            if let [only] = &mut test.list[..]
                && only.as_literal().is_none()
            {
                wrap(only, Identity::opaque);
            }
        }
        _ => {}
    }
    expr
}

fn is_safe_under(parent: Operator, operand: &Expr) -> bool {
    match operand {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::BinaryExpr(inner) if inner.op == parent || inner.op == Operator::And => true,
        // The union of lists is right, and a long one is faster than its comparisons.
        _ if parent == Operator::And => false,
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, .. }) => left.try_as_col().is_some(),
        Expr::InList(test) => !test.negated,
        _ => false,
    }
}
