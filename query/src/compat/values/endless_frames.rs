//! A frame's offset is added to the row's number without a check, so a huge one wraps.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/expr/src/window_state.rs>

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};

pub(super) fn shorten(frame: &mut WindowFrame) {
    if frame.units == WindowFrameUnits::Range {
        return;
    }
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        if let WindowFrameBound::Following(ScalarValue::UInt64(Some(offset)))
        | WindowFrameBound::Preceding(ScalarValue::UInt64(Some(offset))) = bound
        {
            *offset = (*offset).min(1 << 62);
        }
    }
}
