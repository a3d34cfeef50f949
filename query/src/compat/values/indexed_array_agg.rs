//! DataFusion turns `array_agg(x)[n]` into the aggregate `nth_value`, which overlooks DISTINCT and
//! IGNORE NULLS, and takes only a literal other than 0 for n.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-nested/src/planner.rs>, `plan_field_access`

use std::mem::take;

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::Expr;

pub(super) fn repair(expr: &mut Expr) {
    let Expr::AggregateFunction(call) = expr else { return };
    let is_plain = !call.params.distinct && call.params.null_treatment.is_none();
    if let ("nth_value", [_, n]) = (call.func.name(), &call.params.args[..])
        && !(is_plain && matches!(n.as_literal(), Some(ScalarValue::Int64(Some(n))) if *n != 0))
    {
        let n = call.params.args.remove(1);
        call.func = array_agg_udaf();
        *expr = array_element(take(expr), n);
    }
}
