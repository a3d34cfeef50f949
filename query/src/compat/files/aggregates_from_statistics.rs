//! DataFusion answers `min` and `max` from a plan's statistics, in which it casts a column's bounds
//! along with its values. But the least of '5', '40' and '300' is not the least number. Only counts
//! are taken from statistics here.
//!
//! <https://github.com/apache/datafusion/issues/25221>

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn repaired(rule: Rule) -> Rule {
    if rule.name() == AggregateStatistics::new().name() { Arc::new(OnlyCounts(rule)) } else { rule }
}

#[derive(Debug)]
struct OnlyCounts(Rule);

impl PhysicalOptimizerRule for OnlyCounts {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let is_count =
            |call: &Arc<AggregateFunctionExpr>| call.fun().name() == "count" && !call.is_distinct();
        let needs_values = |aggregate: &AggregateExec| {
            aggregate.group_expr().is_empty() && !aggregate.aggr_expr().iter().all(is_count)
        };
        match plan.exists(|part| Ok(part.downcast_ref().is_some_and(needs_values)))? {
            true => Ok(plan),
            false => self.0.optimize(plan, options),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
