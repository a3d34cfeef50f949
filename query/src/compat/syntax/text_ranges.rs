//! DataFusion accepts a RANGE frame with an offset over a key that has no distances, such as text,
//! and then leaves the offset out.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/analyzer/type_coercion.rs>, `coerce_window_frame`

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrameBound, WindowFrameUnits};

use crate::types::tensor::sql_name;

pub(super) fn refuse(expr: &Expr, columns: &DFSchema) -> Result<()> {
    let Expr::WindowFunction(call) = expr else { return Ok(()) };
    let (frame, keys) = (&call.params.window_frame, &call.params.order_by);
    let has_offset = [&frame.start_bound, &frame.end_bound]
        .iter()
        .any(|bound| !bound.is_unbounded() && **bound != WindowFrameBound::CurrentRow);
    let (WindowFrameUnits::Range, true, [key]) = (frame.units, has_offset, &keys[..]) else {
        return Ok(());
    };
    match key.expr.get_type(columns)? {
        key if key.is_string() || key.is_nested() || key == DataType::Boolean => {
            plan_err!("RANGE with an offset needs a number or a time, not {}", sql_name(&key))
        }
        _ => Ok(()),
    }
}
