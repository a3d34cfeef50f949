//! Past their range, `round` gives NaN or an infinity, `to_timestamp` the last time that it has, and
//! `date_bin` NULL. `to_char` hands back a format that it cannot read.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions/src/datetime/to_timestamp.rs>

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF};

use crate::exprs::Adaptation;
use crate::exprs::adapted::adapted;

const MOST_SECONDS: f64 = i64::MAX as f64 / 1e9;

pub(super) fn repair(mut expr: Expr) -> Transformed<Expr> {
    if let Expr::ScalarFunction(call) = &mut expr
        && let ("round", 2) | ("to_timestamp", 1) | ("date_bin" | "to_char", _) =
            (call.name(), call.args.len())
        && !Checked::is_around(&call.func)
    {
        call.func = Arc::new(adapted(call.func.clone(), Checked));
        return Transformed::yes(expr);
    }
    Transformed::no(expr)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked;

impl Adaptation for Checked {
    fn invoke(&self, usual: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let given = ColumnarValue::values_to_arrays(&call.args)?;
        let floats = |values: &dyn Array| -> Result<Float64Array> {
            Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
        };
        let has_floats = given[0].data_type().is_floating();
        let result = usual.invoke_with_args(call)?;
        match usual.name() {
            "round" if has_floats => {
                let rounded = floats(&result.to_array(given[0].len())?)?;
                if rounded.iter().flatten().all(f64::is_finite) {
                    return Ok(result);
                }
                let (values, places) = (floats(&given[0])?, floats(&given[1])?);
                let rows = rounded.iter().zip(values.values().iter().zip(places.values()));
                let repaired = rows.map(|(rounded, (&value, &places))| match rounded? {
                    _ if !value.is_finite() => Some(value),
                    lost if !lost.is_finite() && places > 0.0 => Some(value),
                    lost if lost.is_nan() => Some(0.0),
                    kept => Some(kept),
                });
                return Ok(cast(&repaired.collect::<Float64Array>(), &result.data_type())?.into());
            }
            "to_timestamp" if has_floats => {
                let is_far = |it: &f64| it.is_nan() || it.abs() > MOST_SECONDS;
                if let Some(far) = floats(&given[0])?.iter().flatten().find(is_far) {
                    return exec_err!(
                        "to_timestamp: {far} seconds are not within the years 1677 to 2262"
                    );
                }
            }
            "date_bin" => {
                let bins = result.to_array(given[0].len())?;
                let is_lost = |row| bins.is_null(row) && given.iter().all(|it| it.is_valid(row));
                if bins.null_count() > 0 && (0..bins.len()).any(is_lost) {
                    return exec_err!("date_bin: a bin starts outside the range of its timestamp");
                }
            }
            "to_char" if !matches!(given[0].data_type(), DataType::Duration(_)) => {
                let formats = cast(&given[1], &DataType::Utf8)?;
                let mut formats = formats.as_string::<i32>().iter().flatten();
                if let Some(format) = formats.find(|it| !it.is_empty() && !it.contains('%')) {
                    return exec_err!("to_char takes a format such as '%Y-%m-%d', not '{format}'");
                }
            }
            _ => {}
        }
        Ok(result)
    }
}
