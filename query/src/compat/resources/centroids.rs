//! The approximate percentiles allocate as many centroids as they are asked for, and panic or abort
//! if those are too many.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-aggregate-common/src/tdigest.rs>

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::prelude::SessionContext;

use crate::exprs::wrapped::with_accumulators;

const MOST_CENTROIDS: u32 = 1_000_000;
/// Each with the position of the argument.
const AGGREGATES: [(&str, usize); 2] =
    [("approx_percentile_cont", 2), ("approx_percentile_cont_with_weight", 3)];

pub(super) fn install(context: &SessionContext) -> Result<()> {
    for (name, position) in AGGREGATES {
        let Ok(aggregate) = context.udaf(name) else { continue };
        context.register_udaf(with_accumulators(aggregate, move |call, make| {
            match call.exprs.get(position).and_then(constant) {
                Some(centroids) if centroids > MOST_CENTROIDS.into() => {
                    plan_err!("{name} takes at most {MOST_CENTROIDS} centroids")
                }
                _ => make(call),
            }
        }));
    }
    Ok(())
}

fn constant(argument: &PhysicalExprRef) -> Option<f64> {
    let value = argument.evaluate(&RecordBatch::new_empty(Schema::empty().into())).ok()?;
    match value.cast_to(&DataType::Float64, None).ok()? {
        ColumnarValue::Scalar(ScalarValue::Float64(number)) => number,
        _ => None,
    }
}
