//! A lowered node that holds its inputs whole keeps the plan that it replaced, which streams and spills.

use std::sync::Arc;

use compute_bridge::Error::{Cancelled, Gpu, NoGpu};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use futures::StreamExt;
use futures::stream::BoxStream;

use super::LoweringPlanner;
use super::exec::Compiler;
use crate::Engine;
use crate::compat::optimizer::repair_limits;

/// It is planned only if it is needed, so that nested nodes do not double the plan at each level.
#[derive(Debug)]
pub(super) struct Fallback {
    plan: LogicalPlan,
    engine: Arc<Engine>,
    state: Option<SessionState>,
}

impl Fallback {
    pub fn new(plan: &LogicalPlan, engine: &Arc<Engine>, compiler: &Compiler<'_>) -> Self {
        Self {
            plan: plan.clone(),
            engine: engine.clone(),
            state: compiler.session.as_any().downcast_ref().cloned(),
        }
    }

    /// Takes over after `failure`, unless that was the GPU's or the statement was cancelled. Any
    /// other may come from a lack of memory, or from a row that the plain plan never evaluates.
    pub async fn run(
        &self,
        failure: DataFusionError,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let is_final = match failure.find_root() {
            DataFusionError::External(cause) => {
                matches!(cause.downcast_ref(), Some(Gpu(_) | NoGpu(_) | Cancelled))
            }
            _ => false,
        };
        let Some(state) = self.state.as_ref().filter(|_| !is_final) else { return Err(failure) };
        let plan = repair_limits(self.plan.clone())?;
        let plan = LoweringPlanner(self.engine.clone()).plan_in_full(plan, state).await;
        Ok(execute_stream(plan.map_err(|_| failure)?, context)?.boxed())
    }
}
