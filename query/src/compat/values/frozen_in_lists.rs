//! DataFusion takes the items of an IN for constants if they give one value on an empty batch, as a
//! CASE over columns can.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-expr/src/expressions/in_list.rs>, `try_evaluate_constant_list`

use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::InList;

use super::equals_any;

/// A plain column among the items always shows that they vary.
pub(super) fn is_at_risk(test: &InList) -> bool {
    test.list.iter().any(|item| item.any_column_refs() || item.is_volatile())
        && !test.list.iter().any(|item| matches!(item, Expr::Column(_)))
}

/// `IN` as a function that takes its items as one list.
pub(crate) fn as_equals_any(InList { expr, list, negated }: InList) -> Expr {
    let is_among = equals_any(*expr, make_array(list));
    if negated { !is_among } else { is_among }
}
