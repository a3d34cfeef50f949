//! `date_trunc` computes in nanoseconds, and so fails before 1677 and after 2262.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions/src/datetime/date_trunc.rs>

use datafusion::arrow::array::{AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::numeric::{add, sub};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use datafusion::prelude::SessionContext;

use crate::exprs::Adaptation;
use crate::exprs::adapted::adapted;

/// Dates and weekdays repeat every 400 years.
const CYCLE_SECONDS: i64 = 146_097 * 86_400;

pub(super) fn install(context: &SessionContext) -> Result<()> {
    if let Ok(usual) = context.udf("date_trunc") {
        context.register_udf(adapted(usual, ByCycles));
    }
    Ok(())
}

/// Moves each time by whole cycles to within 200 years of 1970, and its result back.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ByCycles;

impl Adaptation for ByCycles {
    const CONVERTS_ARGUMENTS: bool = true;

    fn argument_type(given: &DataType) -> DataType {
        match given {
            DataType::Date32 | DataType::Date64 => DataType::Timestamp(TimeUnit::Microsecond, None),
            other => other.clone(),
        }
    }

    fn invoke(&self, usual: &ScalarUDF, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let time_type = call.args[1].data_type();
        // The rules of a time zone do not repeat.
        let cycle = match time_type {
            DataType::Timestamp(TimeUnit::Second, None) => CYCLE_SECONDS,
            DataType::Timestamp(TimeUnit::Millisecond, None) => CYCLE_SECONDS * 1_000,
            DataType::Timestamp(TimeUnit::Microsecond, None) => CYCLE_SECONDS * 1_000_000,
            _ => return usual.invoke_with_args(call),
        };
        let ticks = cast(&call.args[1].to_array(call.number_rows)?, &DataType::Int64)?;
        let shift = |time: i64| time.saturating_add(time.signum() * (cycle / 2)) / cycle * cycle;
        let shifts: Int64Array = ticks.as_primitive::<Int64Type>().unary(shift);
        call.args[1] = cast(&sub(&ticks, &shifts)?, &time_type)?.into();
        let truncated = usual.invoke_with_args(call)?.into_array(ticks.len())?;
        Ok(cast(&add(&cast(&truncated, &DataType::Int64)?, &shifts)?, &time_type)?.into())
    }
}
