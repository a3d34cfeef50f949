//! DataFusion can run DISTINCT, `coalesce`, `now()`, LIMIT 0 and more only once an optimiser rule has
//! rewritten them, so they fail after `SET datafusion.optimizer.max_passes = 0`.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/optimizer/src/optimizer.rs>

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Optimizer;

const REQUIRED: [&str; 4] =
    ["bind_parameters", "simplify_expressions", "replace_distinct_aggregate", "eliminate_limit"];

/// Applies those rules to `plan`, if the optimiser has not.
pub(crate) fn apply(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    let is_off = session.config_options().optimizer.max_passes == 0;
    let Some(state) = session.as_any().downcast_ref::<SessionState>().filter(|_| is_off) else {
        return Ok(plan);
    };
    let rules = state.optimizers().iter().filter(|rule| REQUIRED.contains(&rule.name()));
    let mut one_pass = state.clone();
    one_pass.config_mut().options_mut().optimizer.max_passes = 1;
    Optimizer::with_rules(rules.cloned().collect()).optimize(plan, &one_pass, |_, _| {})
}
