//! Keeps the few rows of a search on one thread. Waking the others takes as long as the search.

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::{OperatorExec, Plan};
use crate::exprs::CHUNK_ROWS;
use crate::sources::SegmentScanExec;

#[derive(Debug)]
pub(crate) struct KeepFewRowsTogether;

impl PhysicalOptimizerRule for KeepFewRowsTogether {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        undealt(plan, true)
    }

    fn name(&self) -> &str {
        "keep_few_rows_together"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `may_unhash` unless a step above counts on the partitions, as a join may.
fn undealt(plan: Plan, may_unhash: bool) -> Result<Plan> {
    let may_unhash_below = plan.is::<OperatorExec>() || may_unhash && plan.children().len() == 1;
    let plan =
        plan.map_children(|it| undealt(it, may_unhash_below).map(Transformed::yes)).data()?;
    let dealer = plan.downcast_ref::<RepartitionExec>().filter(|it| {
        (may_unhash || matches!(it.partitioning(), Partitioning::RoundRobinBatch(_)))
            && is_few(it.input())
    });
    Ok(dealer.map(|it| it.input().clone()).unwrap_or(plan))
}

/// Whether the rows of `plan` are likely to fit one batch.
pub(super) fn has_few_rows(plan: &Plan) -> bool {
    match plan.downcast_ref::<SegmentScanExec>() {
        Some(scan) => scan.size().rows <= CHUNK_ROWS,
        None if plan.is::<ProjectionExec>() || plan.is::<RepartitionExec>() => {
            has_few_rows(plan.children()[0])
        }
        None => is_few(plan),
    }
}

/// The same for what an operator of ours gives, which is in one partition.
fn is_few(plan: &Plan) -> bool {
    let adds_no_rows =
        plan.is::<ProjectionExec>() || plan.is::<FilterExec>() || plan.is::<AggregateExec>();
    plan.downcast_ref::<OperatorExec>().is_some_and(|it| it.operator.gives_few_rows(&it.inputs))
        || adds_no_rows && is_few(plan.children()[0])
}
