//! Under GROUP BY, `bit_xor(DISTINCT x)` takes an accumulator that ignores DISTINCT.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-aggregate/src/bit_and_or_xor.rs>

use std::sync::Arc;

use datafusion::logical_expr::AggregateUDF;

use crate::exprs::wrapped::with_accumulators;

/// The wrapper gives each group an accumulator of its own.
pub(super) fn repair(aggregate: &Arc<AggregateUDF>, is_distinct: bool) -> Option<AggregateUDF> {
    (is_distinct && aggregate.name() == "bit_xor")
        .then(|| with_accumulators(aggregate.clone(), |call, make| make(call)))
}
