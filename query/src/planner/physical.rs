//! From an optimised logical plan to a physical one: distribution, lowering, repairs, and DataFusion's planner.

use std::sync::Arc;

use async_trait::async_trait;
use core_db::least_bytes;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use super::compiler::Compiler;
use super::distribution::{Gather, distribute};
use super::lowering::{PlannedInput, is_eager, lower, plan_lowered, replaced_by};
use super::parameters::with_parameter_calls;
use super::spool::With;
use super::table_functions::TableFunction;
use crate::compat::optimizer::{repair_limits, required_rules};
use crate::compat::resources::watch_windows;
use crate::compat::values;
use crate::exprs::Attached;
use crate::operators::Fallback;
use crate::runtime::Settings;
use crate::sources::SegmentScanExec;
use crate::types::check_room;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct LoweringPlanner;

#[async_trait]
impl QueryPlanner for LoweringPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let plan = required_rules::apply(plan.clone(), session)?;
        lower_and_plan(distribute(plan, session).await?, session).await
    }
}

async fn lower_and_plan(plan: LogicalPlan, session: &dyn Session) -> Result<Plan> {
    if !Settings::lowering(session.config_options()) {
        return NodePlanner::default().plan(plan, session).await;
    }
    let lowered = lower(plan.clone())?;
    let needs_fallback = is_eager(&lowered) && !matches!(plan, LogicalPlan::Explain(_));
    let lowered = NodePlanner::default().plan(lowered, session).await?;
    if !needs_fallback {
        return Ok(lowered);
    }
    let plain = NodePlanner::default().plan(plan, session).await.ok();
    Ok(Fallback(plain.map(Attached)).behind(lowered))
}

/// Plans gemmdb's own logical nodes.
#[derive(Default)]
struct NodePlanner {
    /// Within a fallback, the inputs of its node.
    planned_inputs: Vec<Plan>,
}

impl NodePlanner {
    async fn plan(self, plan: LogicalPlan, session: &dyn Session) -> Result<Plan> {
        // The planner makes a NULL of each type, which for a matrix has all its cells.
        plan.apply(|node| {
            let widest = node.schema().fields().iter().map(|it| least_bytes(it.data_type())).max();
            check_room("one value", widest.unwrap_or(0).saturating_mul(2))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let plan = with_parameter_calls(repair_limits(plan)?)?;
        let plan = watch_windows(values::repair(plan)?, &Settings::slot(session.config_options()))?;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(self)]);
        planner.create_physical_plan(&plan, session).await
    }
}

#[async_trait]
impl ExtensionPlanner for NodePlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        session: &dyn Session,
        subqueries: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let (any, compiler) = (node.as_any(), Compiler { session, subqueries });
        if let Some(input) = any.downcast_ref::<PlannedInput>() {
            return Ok(self.planned_inputs.get(input.index).cloned());
        } else if let Some(with) = any.downcast_ref::<With>() {
            return Ok(Some(with.plan(inputs)));
        } else if let Some(gather) = any.downcast_ref::<Gather>() {
            let here = lower_and_plan(LogicalPlan::clone(&gather.plain), session).await?;
            return gather.plan(inputs, &compiler, Fallback(Some(Attached(here)))).map(Some);
        } else if let Some(function) = any.downcast_ref::<TableFunction>() {
            let inputs = Vec::from_iter(inputs.iter().map(SegmentScanExec::for_operator));
            return function.plan(&inputs, &compiler).map(Some);
        }
        let fallback = match replaced_by(node) {
            Some(plain) => {
                Self { planned_inputs: inputs.to_vec() }.plan(plain.clone(), session).await.ok()
            }
            None => None,
        };
        plan_lowered(node, inputs, &compiler, Fallback(fallback.map(Attached)))
    }
}
