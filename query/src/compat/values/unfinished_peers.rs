//! A streaming window takes a RANGE frame that ends at `n PRECEDING` for complete at once. But the
//! frame of a NULL or an infinity is its peers, which may lie in later batches.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-expr/src/window/window_expr.rs>, `is_end_bound_safe_for_range`

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, InputOrderMode, WindowExpr,
};

/// Has such a window read all its rows first.
pub(crate) fn repair(
    operator: Arc<dyn ExecutionPlan>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let ends_early = |call: &Arc<dyn WindowExpr>| {
        let frame = call.get_window_frame();
        frame.units == WindowFrameUnits::Range
            && matches!(frame.end_bound, WindowFrameBound::Preceding(_))
    };
    Ok(match operator.downcast_ref::<BoundedWindowAggExec>() {
        Some(it)
            if it.input_order_mode == InputOrderMode::Sorted
                && it.window_expr().iter().any(ends_early) =>
        {
            let is_partitioned = it.input().output_partitioning().partition_count() > 1;
            let whole = WindowAggExec::try_new(
                it.window_expr().to_vec(),
                it.input().clone(),
                is_partitioned,
            );
            Transformed::yes(Arc::new(whole?))
        }
        _ => Transformed::no(operator),
    })
}
