//! The simplifier takes `-x` for the complement of x's bits, so that `x & -x` is 0, and cancels
//! `x XOR x` though x may be NULL. Negations are hidden as checked arithmetic; this hides the rest.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/simplify_expressions/utils.rs>

use datafusion::logical_expr::{BinaryExpr, Expr, Operator, ScalarUDF};

use crate::exprs::Xor;

pub(super) fn hide(expr: Expr) -> Expr {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::BitwiseXor, right }) => {
            ScalarUDF::from(Xor::new()).call(vec![*left, *right])
        }
        other => other,
    }
}
