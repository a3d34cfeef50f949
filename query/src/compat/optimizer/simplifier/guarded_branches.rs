//! The simplifier turns a CASE of booleans into ANDs and ORs. Those evaluate the branches that the
//! CASE guards, and a volatile condition more than once.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/simplify_expressions/expr_simplifier.rs>

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};

/// `CASE true WHEN …` means the same, and is left alone.
pub(super) fn hide(mut expr: Expr, columns: &DFSchema) -> Expr {
    let Expr::Case(case) = &mut expr else { return expr };
    let is_boolean = |it: &Expr| matches!(it.get_type(columns), Ok(DataType::Boolean));
    let are_harmless = |(condition, result): &(Box<Expr>, Box<Expr>)| {
        is_harmless(condition) && is_harmless(result)
    };
    if case.expr.is_none()
        && !(case.when_then_expr.iter().all(are_harmless)
            && case.else_expr.as_deref().is_none_or(is_harmless))
        && case.when_then_expr.first().is_some_and(|(_, result)| is_boolean(result))
    {
        case.expr = Some(Box::new(lit(true)));
    }
    expr
}

pub(super) fn reveal(mut expr: Expr) -> Expr {
    if let Expr::Case(case) = &mut expr {
        case.expr.take_if(|operand| operand.as_literal() == Some(&ScalarValue::from(true)));
    }
    expr
}

/// Whether `expr` is cheap, cannot fail, and holds no IN list.
fn is_harmless(expr: &Expr) -> bool {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::IsNull(operand) | Expr::IsNotNull(operand) => is_harmless(operand),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: And | Eq | NotEq | Lt | LtEq | Gt | GtEq,
            right,
        }) => is_harmless(right) && is_harmless(left),
        _ => false,
    }
}
