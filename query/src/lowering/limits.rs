//! Two repairs to limits, which are made whether lowering is on or off.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, FetchType, Limit, LogicalPlan, SkipType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt};

use super::exec::{Body, Inputs, LoweredExec};
use super::extension;
use super::node::{Slots, logical_node};

/// A LIMIT that only keeps filters from passing. Anything near it is taken for none.
pub(crate) const NO_LIMIT: usize = i64::MAX as usize;

pub(super) fn repair(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_ordered = |expr: &Expr| {
        expr.exists(|part| {
            Ok(matches!(part, Expr::AggregateFunction(call) if !call.params.order_by.is_empty()))
        })
    };
    let repair_one = |plan: LogicalPlan| match plan {
        // It would make a sort above it a top-k, which cannot spill.
        LogicalPlan::Limit(limit) if matches!(limit.get_fetch_type()?, FetchType::Literal(Some(fetch)) if fetch > NO_LIMIT / 2) => {
            Ok(Transformed::yes(match skips(&limit) {
                true => LogicalPlan::Limit(Limit { fetch: None, ..limit }),
                false => Arc::unwrap_or_clone(limit.input),
            }))
        }
        LogicalPlan::Sort(_) | LogicalPlan::Window(_) => plan.transform_down(fence_offset),
        LogicalPlan::Aggregate(ref aggregate)
            if aggregate.aggr_expr.iter().any(|expr| is_ordered(expr).unwrap_or(true)) =>
        {
            plan.transform_down(fence_offset)
        }
        _ => Ok(Transformed::no(plan)),
    };
    plan.transform_up_with_subqueries(repair_one).data()
}

fn skips(limit: &Limit) -> bool {
    !matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
}

fn fence_offset(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(match &plan {
        LogicalPlan::Limit(limit) if skips(limit) => Transformed::new(
            extension(Fence { schema: plan.schema().clone(), input: plan }),
            true,
            TreeNodeRecursion::Jump,
        ),
        LogicalPlan::Extension(_) => Transformed::new(plan, false, TreeNodeRecursion::Jump),
        _ => Transformed::no(plan),
    })
}

/// DataFusion would push a sort below an OFFSET, and so lose rows or skip the wrong ones.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Fence {
    input: LogicalPlan,
    schema: DFSchemaRef,
}

logical_node!(Fence);

const DESCRIPTION: &str = "no sort passes below the OFFSET";

impl Fence {
    fn children(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn slots(&mut self) -> Slots<'_> {
        (vec![&mut self.input], Vec::new())
    }

    fn description(&self) -> &str {
        DESCRIPTION
    }

    pub fn plan(inputs: &[Arc<dyn ExecutionPlan>]) -> Arc<dyn ExecutionPlan> {
        LoweredExec::plan("FenceExec", DESCRIPTION.into(), PassOn, inputs, inputs[0].schema())
    }
}

#[derive(Debug)]
struct PassOn;

impl Body for PassOn {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn run(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        std::future::ready(execute_stream(inputs[0].clone(), context)).try_flatten_stream().boxed()
    }
}
