//! Identities that hold only for some values. `log(x, x)` is not 1 for every x, `s ~ '.*'` is NULL for a
//! NULL s, a backslash means another thing to LIKE, and `array_has` is not IN when an item is NULL.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/simplify_expressions/regex.rs>

use datafusion::arrow::array::Array;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::wrap;
use crate::exprs::Identity;

pub(super) fn hide(mut expr: Expr) -> Expr {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch,
            right,
        }) if left.any_column_refs() && !is_plain_pattern(right) => wrap(right, Identity::sealed),
        Expr::ScalarFunction(call) => match (call.func.name(), &mut call.args[..]) {
            ("log", [base @ .., number])
                if number.any_column_refs() || base.iter().any(Expr::any_column_refs) =>
            {
                wrap(number, Identity::sealed);
                return Identity::opaque(expr);
            }
            ("array_has", [list, item])
                if !is_full_list(list) && (list.any_column_refs() || item.any_column_refs()) =>
            {
                wrap(list, Identity::sealed)
            }
            _ => {}
        },
        _ => {}
    }
    expr
}

fn is_plain_pattern(pattern: &Expr) -> bool {
    let text = pattern.as_literal().and_then(ScalarValue::try_as_str).flatten();
    text.is_some_and(|text| text != ".*" && !text.contains('\\'))
}

/// Whether `list` is a literal with items, none of which is NULL.
fn is_full_list(list: &Expr) -> bool {
    let Some(ScalarValue::List(list)) = list.as_literal() else { return false };
    let items = list.value(0);
    !items.is_empty() && items.logical_null_count() == 0
}
