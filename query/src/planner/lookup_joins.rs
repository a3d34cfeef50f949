//! Has a join on one integer key look its rows up in one table, instead of cutting both sides into partitions.
//!
//! That spares a copy of the large side. And if the keys are dense, DataFusion then indexes an array by them.

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use super::subqueries::is_row_number;
use crate::operators::Plan;

/// One thread builds the table, so that side must be a small part of the work.
const LEAST_RATIO: usize = 8;
const MOST_ROWS: usize = 2 << 20;
const MOST_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub(crate) struct LookUpJoins;

fn is_lookup(join: &HashJoinExec, config: &ConfigOptions) -> Result<bool> {
    let [(key, _)] = join.on() else { return Ok(false) };
    if key.downcast_ref().is_some_and(|key: &Column| is_row_number(key.name())) {
        return Ok(true);
    }
    if *join.partition_mode() != PartitionMode::Auto
        || !key.data_type(&join.left().schema())?.is_integer()
    {
        return Ok(false);
    }
    let size = |side: &Plan| {
        let known = StatisticsContext::new().compute(side.as_ref(), &StatisticsArgs::new()).ok()?;
        Some((*known.num_rows.get_value()?, known.total_byte_size.get_value().copied()))
    };
    Ok(size(join.left()).zip(size(join.right())).is_some_and(|(left, right)| {
        // DataFusion makes the table of the side with fewer bytes, where it knows both.
        let ((few, their_bytes), (many, other_bytes)) = (left.min(right), left.max(right));
        (left <= right || config.optimizer.join_reordering)
            && their_bytes.is_none_or(|bytes| bytes <= MOST_BYTES)
            && few <= MOST_ROWS.min(many / LEAST_RATIO)
            && their_bytes.zip(other_bytes).is_none_or(|(a, b)| a <= b)
    }))
}

impl PhysicalOptimizerRule for LookUpJoins {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let collect = |node: Plan| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if is_lookup(join, config)? => join
                .builder()
                .with_partition_mode(PartitionMode::CollectLeft)
                .recompute_properties()
                .build_exec()
                .map(Transformed::yes),
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(collect).data()
    }

    fn name(&self) -> &str {
        "look_up_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
