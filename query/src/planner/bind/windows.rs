//! Window functions.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::utils::find_window_exprs;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Window};

use super::Binder;
use super::grouping::rebase;
use crate::exprs::build::column_of;

impl Binder<'_> {
    /// Computes the window functions of `exprs`, and rewrites those to read the results.
    pub(super) fn windows(
        &mut self,
        mut plan: LogicalPlan,
        exprs: Vec<&mut Expr>,
    ) -> Result<LogicalPlan> {
        let calls = find_window_exprs(exprs.iter().map(|expr| &**expr));
        if calls.is_empty() {
            return Ok(plan);
        }
        let mut taken: HashSet<_> =
            plan.schema().fields().iter().map(|it| it.name().clone()).collect();
        let (calls, namesakes): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|call| taken.insert(call.schema_name().to_string()));
        let mut results: Vec<_> =
            calls.iter().map(|call| (call.clone(), column_of(call))).collect();
        plan = LogicalPlanBuilder::window_plan(plan, calls)?;
        for call in namesakes {
            let renamed = call.clone().alias(self.fresh("window"));
            results.push((call, column_of(&renamed)));
            plan = LogicalPlan::Window(Window::try_new(vec![renamed], Arc::new(plan))?);
        }
        exprs.into_iter().try_for_each(|expr| rebase(expr, &results, |_| Ok(()))).map(|()| plan)
    }
}
