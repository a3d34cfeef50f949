//! DataFusion drops the hours of an interval that is added to a date, gives all the minutes of a
//! difference of times for its minute field, and casts a float to a timestamp as nanoseconds.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/expr-common/src/type_coercion/binary.rs>

use std::mem::take;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast, lit, try_cast};

use super::interval_order::INTERVAL;

const MICROSECONDS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub(super) fn repair(expr: &mut Expr, columns: &DFSchema) {
    let is = |operand: &Expr, is_kind: fn(&DataType) -> bool| {
        operand.get_type(columns).is_ok_and(|it| is_kind(&it))
    };
    let is_date = |it: &Expr| is(it, |it| *it == DataType::Date32);
    let may_have_hours = |it: &Expr| match it.as_literal() {
        Some(ScalarValue::IntervalMonthDayNano(it)) => it.is_some_and(|it| it.nanoseconds != 0),
        _ => is(it, |it| *it == INTERVAL || matches!(it, DataType::Duration(_))),
    };
    match expr {
        // In a long chain the right operand is the small one, so it is asked first.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
            if may_have_hours(right) && is_date(left) {
                **left = cast(take(left), MICROSECONDS);
            } else if is_date(right) && may_have_hours(left) {
                **right = cast(take(right), MICROSECONDS);
            }
        }
        Expr::Cast(it)
            if matches!(it.field.data_type(), DataType::Timestamp(..))
                && is(&it.expr, DataType::is_floating) =>
        {
            *it.expr = cast(cast(take(&mut *it.expr) * lit(1e6), DataType::Int64), MICROSECONDS);
        }
        Expr::TryCast(it)
            if matches!(it.field.data_type(), DataType::Timestamp(..))
                && is(&it.expr, DataType::is_floating) =>
        {
            *it.expr =
                cast(try_cast(take(&mut *it.expr) * lit(1e6), DataType::Int64), MICROSECONDS);
        }
        Expr::ScalarFunction(call) if call.name() == "date_part" => {
            if let [field, value] = &call.args[..]
                && is(value, |it| matches!(it, DataType::Duration(_)))
                && let Some(period) = period_of(field)
            {
                *expr = take(expr) % lit(period);
            }
        }
        _ => {}
    }
}

/// How many of a field make up the next.
fn period_of(field: &Expr) -> Option<i32> {
    match field.as_literal()?.try_as_str()??.to_lowercase().trim_end_matches('s') {
        "hour" => Some(24),
        "minute" | "second" => Some(60),
        "millisecond" => Some(60_000),
        "microsecond" => Some(60_000_000),
        _ => None,
    }
}
