//! A short sliding window of vectors is a GROUP BY in which a row belongs to several groups.

use std::ops::Range;

use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Window, WindowFrameBound, WindowFrameUnits,
};

use super::maps::finish;
use super::reduction::Reduction;
use super::{Lowered, Lowering, Wish, Wishes};
use crate::compat::values::canonical;
use crate::operators::tensor::Frame;
use crate::planner::lowering::inspect::{
    as_window_aggregate, is_exact_key, is_ordered, varies_between_calls,
};

/// The work and the memory grow with the rows of a frame, which those of the plain plan do not.
const LONGEST_FRAME: isize = 256;

impl Lowering {
    pub(super) fn window(&mut self, window: &Window, wishes: &Wishes) -> Result<Lowered> {
        let (plan, columns) = (LogicalPlan::Window(window.clone()), window.input.schema());
        let calls = window.window_expr.iter().map(|it| as_sliding(it, columns));
        let (calls, frames): (Vec<_>, Vec<_>) = calls.collect::<Option<_>>().unwrap_or_default();
        let shared = frames.first().filter(|first| frames.iter().all(|it| it == *first));
        let Some((frame, keys)) = shared.filter(|_| !is_ordered(&window.input)).cloned() else {
            return self.step(&plan, wishes.clone());
        };

        // The columns that pass through are keys too.
        let passed = wishes.within(&window.input).in_order(&window.input);
        let hidden = Vec::from_iter(keys.iter().map(|_| (self.new_column(), Wish::Values)));
        let exprs =
            keys.into_iter().chain(passed.iter().map(|it| it.0.clone().into())).chain(calls);
        let exprs = exprs.collect();
        let (mut names, own): (Vec<_>, Vec<_>) = hidden.into_iter().chain(passed).unzip();
        names.extend(window.schema.columns().split_off(columns.fields().len()));
        let Ok(mut node) = self.group(&window.input, exprs, own)? else {
            return self.step(&plan, wishes.clone());
        };
        node.frame = Some(frame);
        self.materialise(finish(node, names)?, &plan, wishes)
    }
}

/// The aggregate of vectors that `expr` takes over a short frame, and that frame with its keys.
fn as_sliding(expr: &Expr, columns: &DFSchema) -> Option<(Expr, (Frame, Vec<Expr>))> {
    let (aggregate, WindowFunctionParams { partition_by, order_by, window_frame, .. }) =
        as_window_aggregate(expr)?;
    Reduction::of(&aggregate, columns)?.reduce?;

    let offsets: Range<_> =
        offset(&window_frame.start_bound)?..offset(&window_frame.end_bound)? + 1;
    let is_short = (1..=LONGEST_FRAME).contains(&(offsets.end - offsets.start));
    let order = order_by.iter().map(|key| (!key.asc, key.nulls_first)).collect();
    let frame = Frame { partition: partition_by.len(), order, offsets };
    let comparable = |key: Expr| match key.get_type(columns).ok()?.is_floating() {
        true => Some(canonical(key, columns).ok()?.data),
        false => is_exact_key(&key, columns).then_some(key),
    };
    let keys = partition_by.into_iter().chain(order_by.into_iter().map(|key| key.expr));
    let keys = keys.map(comparable).collect::<Option<_>>()?;
    (is_short && window_frame.units == WindowFrameUnits::Rows && !varies_between_calls(expr))
        .then_some((aggregate, (frame, keys)))
}

fn offset(bound: &WindowFrameBound) -> Option<isize> {
    let rows = |count: &ScalarValue| match count {
        ScalarValue::UInt64(Some(count)) => i32::try_from(*count).ok().map(|it| it as isize),
        _ => None,
    };
    match bound {
        WindowFrameBound::Preceding(count) => rows(count).map(|it| -it),
        WindowFrameBound::CurrentRow => Some(0),
        WindowFrameBound::Following(count) => rows(count),
    }
}
