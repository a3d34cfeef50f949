//! Joins a subquery's results back to the outer rows by their numbers, without hashing.

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};

use crate::operators::Plan;

/// What the numbers of outer rows are named after.
pub(super) const ROW_ROLE: &str = "row";

/// The numbers are dense, so DataFusion indexes one array by them, unless it has cut them into partitions first.
#[derive(Debug)]
pub(crate) struct JoinBackByNumber;

impl PhysicalOptimizerRule for JoinBackByNumber {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let is_number =
            |key: &Column| key.name().strip_prefix("__").is_some_and(|it| it.starts_with(ROW_ROLE));
        let collect = |node: Plan| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if matches!(join.on(), [(key, _)] if key.downcast_ref().is_some_and(is_number)) => {
                join.builder()
                    .with_partition_mode(PartitionMode::CollectLeft)
                    .recompute_properties()
                    .build_exec()
                    .map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(collect).data()
    }

    fn name(&self) -> &str {
        "join_back_by_number"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
