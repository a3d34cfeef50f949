//! Keeps the few rows of a search on one thread. Waking the others takes as long as the search.

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::{OperatorExec, Plan};

#[derive(Debug)]
pub(crate) struct KeepFewRowsTogether;

impl PhysicalOptimizerRule for KeepFewRowsTogether {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let undealt = |step: Plan| {
            let dealer = step.downcast_ref::<RepartitionExec>().filter(|it| {
                matches!(it.partitioning(), Partitioning::RoundRobinBatch(_)) && is_few(it.input())
            });
            Ok(dealer.map(|it| it.input().clone()).map_or(Transformed::no(step), Transformed::yes))
        };
        plan.transform_up(undealt).data()
    }

    fn name(&self) -> &str {
        "keep_few_rows_together"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn is_few(plan: &Plan) -> bool {
    plan.downcast_ref::<OperatorExec>().is_some_and(|it| it.operator.gives_few_rows(&it.inputs))
}
