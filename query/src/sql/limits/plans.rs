//! The limits on a plan, in which views have been expanded.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;

use super::{MOST_STAGES, MOST_TABLES};

/// A query with every clause has about this many.
const NODES_OF_A_STAGE: usize = 8;

#[derive(Debug)]
pub(crate) struct PlanLimits;

impl AnalyzerRule for PlanLimits {
    fn name(&self) -> &str {
        "plan_limits"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        check_plan(&plan).map(|()| plan)
    }
}

/// Stops at the limit, so it is quick however often parts of `plan` are shared.
pub(crate) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    count_tables(plan, 1, &mut 0)
}

fn count_tables(plan: &LogicalPlan, depth: usize, tables: &mut usize) -> Result<()> {
    let inputs = plan.inputs();
    *tables += usize::from(inputs.is_empty());
    if *tables > MOST_TABLES {
        return plan_err!("with its views, the statement reads more than {MOST_TABLES} tables");
    }
    if depth > MOST_STAGES * NODES_OF_A_STAGE {
        return plan_err!("with its views, the statement has more than {MOST_STAGES} stages");
    }
    plan.apply_subqueries(|subquery| {
        count_tables(subquery, depth + 1, tables).map(|()| TreeNodeRecursion::Continue)
    })?;
    inputs.into_iter().try_for_each(|input| count_tables(input, depth + 1, tables))
}
