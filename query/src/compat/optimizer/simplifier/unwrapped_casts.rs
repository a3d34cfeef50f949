//! The simplifier turns `CAST(x AS INT) = 1` into `x = 1`, though the cast may round x, and a TRY_CAST
//! may give NULL. It also rounds a literal time to the unit of a column.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/simplify_expressions/unwrap_cast.rs>

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable};

use super::wrap;
use crate::exprs::Identity;

pub(super) fn hide(mut expr: Expr, columns: &DFSchema) -> Expr {
    match &mut expr {
        Expr::TryCast(_) => return Identity::opaque(expr),
        Expr::Cast(cast) if !cast.field.data_type().is_floating() => {
            let target = cast.field.data_type();
            if cast.expr.get_type(columns).is_ok_and(|source| drops_digits(&source, target)) {
                return Identity::opaque(expr);
            }
        }
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => {
            hide_change_of_unit(left, std::slice::from_ref(right), columns);
            hide_change_of_unit(right, std::slice::from_ref(left), columns);
        }
        Expr::InList(test) => hide_change_of_unit(&mut test.expr, &test.list, columns),
        _ => {}
    }
    expr
}

/// Whether a cast between exact numbers can make different ones equal.
pub(crate) fn drops_digits(source: &DataType, target: &DataType) -> bool {
    let scale = |data_type: &DataType| match *data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => Some(scale),
        _ => (data_type.is_integer() || data_type.is_temporal()).then_some(0),
    };
    scale(source).zip(scale(target)).is_some_and(|(source, target)| target < source)
}

/// Hides `operand` if it casts a timestamp, unless each of `others` is a literal that loses nothing
/// in that timestamp's type.
fn hide_change_of_unit(operand: &mut Expr, others: &[Expr], columns: &DFSchema) {
    let Expr::Cast(cast) = operand else { return };
    let target @ DataType::Timestamp(_, new_zone) = cast.field.data_type() else { return };
    let Ok(ref source @ DataType::Timestamp(_, ref zone)) = cast.expr.get_type(columns) else {
        return;
    };
    let survives = |time: &ScalarValue| {
        time.cast_to(source).and_then(|it| it.cast_to(target)).is_ok_and(|it| it == *time)
    };
    if zone != new_zone || !others.iter().all(|it| it.as_literal().is_some_and(survives)) {
        wrap(operand, Identity::opaque);
    }
}
