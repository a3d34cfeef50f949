//! Rules that replace parts of a plan with kernels, without changing its answer.
//!
//! They run once, on the optimised logical plan, just before physical planning: any earlier and
//! their nodes would block DataFusion's pushdowns. The device is chosen later still, at execution.

mod attention;
pub(crate) mod cache;
mod direct;
pub(crate) mod exec;
mod fallback;
mod flat;
pub(crate) mod formula;
mod in_order;
mod inspect;
mod join_product;
pub(crate) mod keys;
mod near_miss;
mod nearest;
mod neighbours;
pub(crate) mod node;
mod products;

use std::sync::Arc;

use async_trait::async_trait;
use core_db::least_bytes;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Extension, LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use self::attention::Attention;
pub(crate) use self::cache::GraphCache;
pub(crate) use self::in_order::execute_query;
use self::join_product::JoinProduct;
use self::near_miss::NearMiss;
use self::nearest::NearestNeighbours;
pub(crate) use self::nearest::ShelfCache;
use self::neighbours::NeighbourAggregate;
use self::products::WideProjection;
use crate::Engine;
use crate::compat::optimizer::{repair_limits, required_rules};
use crate::compat::resources::watch_windows;
use crate::compat::values;
use crate::graphs::GraphFunction;
use crate::memory::check_room;
use crate::settings::Settings;
use crate::spool::With;

#[derive(Debug, Clone)]
pub(crate) struct LoweringPlanner(pub Arc<Engine>);

#[async_trait]
impl QueryPlanner for LoweringPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = required_rules::apply(plan.clone(), session)?;
        let plan = if Settings::lowering(session.config_options()) { lower(plan)? } else { plan };
        let plan = repair_limits(plan)?;
        match self.plan_directly(&plan, session).await? {
            Some(direct) => Ok(direct),
            None => self.plan_in_full(plan, session).await,
        }
    }
}

fn lower(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_explained = matches!(plan, LogicalPlan::Explain(_));
    // A search starts at the top of what reads its result, to learn which columns are needed.
    let plan = plan.transform_down_with_subqueries(|plan| match nearest::recognise(&plan)? {
        Recognition::Match(rebuilt) => Ok(Transformed::yes(rebuilt)),
        _ => Ok(Transformed::no(plan)),
    });
    let plan = plan.data()?.transform_up_with_subqueries(|plan| {
        if let Some(node) = neighbours::absorb(&plan) {
            return Ok(Transformed::yes(extension(node)));
        }
        let mut found = attention::recognise(&plan)?.map(extension);
        if matches!(found, Recognition::Unrelated) {
            found = neighbours::recognise(&plan)?.map(extension);
        }
        if matches!(found, Recognition::Unrelated) {
            found = join_product::recognise(&plan)?.map(extension);
        }
        if matches!(found, Recognition::Unrelated) && is_explained {
            found = nearest::recognise(&plan)?;
        }
        Ok(match found {
            Recognition::Match(lowered) => Transformed::yes(lowered),
            Recognition::NearMiss(reason) if is_explained => {
                Transformed::yes(extension(NearMiss { input: plan, reason }))
            }
            _ => Transformed::no(plan),
        })
    });
    plan.data()?.transform_up_with_subqueries(products::hoist).data()
}

/// What a rule makes of a plan.
enum Recognition<Node> {
    Match(Node),
    /// The user may have expected a kernel, and EXPLAIN says why there is none.
    NearMiss(&'static str),
    Unrelated,
}

impl<Node> Recognition<Node> {
    fn map<Other>(self, change: impl FnOnce(Node) -> Other) -> Recognition<Other> {
        match self {
            Self::Match(node) => Recognition::Match(change(node)),
            Self::NearMiss(reason) => Recognition::NearMiss(reason),
            Self::Unrelated => Recognition::Unrelated,
        }
    }
}

pub(crate) fn extension(node: impl UserDefinedLogicalNode + 'static) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(node) })
}

#[async_trait]
impl ExtensionPlanner for LoweringPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        subqueries: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        self.plan_node(node, inputs, &exec::Compiler { session, subqueries })
    }
}

impl LoweringPlanner {
    /// By DataFusion's physical planner.
    async fn plan_in_full(
        &self,
        plan: LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let cancel = Settings::kernels(session.config_options()).cancel;
        // The planner makes a NULL of each type, which for a matrix has all its cells.
        plan.apply(|node| {
            let widest = node.schema().fields().iter().map(|it| least_bytes(it.data_type())).max();
            check_room("one value", widest.unwrap_or(0).saturating_mul(2))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let plan = watch_windows(values::repair(plan)?, &cancel)?;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(self.clone())]);
        planner.create_physical_plan(&plan, session).await
    }

    fn plan_node(
        &self,
        node: &dyn UserDefinedLogicalNode,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &exec::Compiler<'_>,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let node = node.as_any();
        if let Some(aggregate) = node.downcast_ref::<NeighbourAggregate>() {
            aggregate.plan(&self.0, inputs, compiler).map(Some)
        } else if let Some(search) = node.downcast_ref::<NearestNeighbours>() {
            search.plan(&self.0, inputs, compiler).map(Some)
        } else if let Some(product) = node.downcast_ref::<JoinProduct>() {
            product.plan(&self.0, inputs, compiler).map(Some)
        } else if let Some(attention) = node.downcast_ref::<Attention>() {
            attention.plan(&self.0, inputs, compiler).map(Some)
        } else if let Some(function) = node.downcast_ref::<GraphFunction>() {
            function.plan(&self.0, inputs, compiler).map(Some)
        } else if let Some(with) = node.downcast_ref::<With>() {
            Ok(Some(with.plan(inputs)))
        } else if let Some(projection) = node.downcast_ref::<WideProjection>() {
            projection.plan(&self.0.memory, inputs, compiler).map(Some)
        } else {
            Ok(node.is::<NearMiss>().then(|| inputs[0].clone()))
        }
    }
}
