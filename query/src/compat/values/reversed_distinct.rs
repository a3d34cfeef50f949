//! To share one sort, DataFusion reverses an aggregate's ORDER BY and then its result. With DISTINCT
//! it forgets the second.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-aggregate/src/array_agg.rs>

use std::sync::Arc;

use datafusion::logical_expr::expr::AggregateFunction;

use crate::exprs::Accumulators;
use crate::exprs::wrapped::wrapped;

pub(super) fn repair(call: &mut AggregateFunction) {
    let is_sorted_set = call.params.distinct && !call.params.order_by.is_empty();
    if is_sorted_set && matches!(call.func.name(), "array_agg" | "string_agg") {
        call.func = Arc::new(wrapped(call.func.clone(), SortedSet));
    }
}

struct SortedSet;

impl Accumulators for SortedSet {
    fn sorts_its_result(&self) -> bool {
        true
    }
}
