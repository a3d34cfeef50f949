//! The plain plan, which takes over where a lowered one fails. It streams, spills, and evaluates fewer rows.

use std::sync::Arc;

use compute_bridge::Error::{Cancelled, Gpu, NoGpu};
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use futures::{StreamExt, TryFutureExt, stream};
use serde::Serialize;

use super::{Batches, Operator, OperatorExec, Plan, Task};
use crate::exprs::Attached;

/// It is no child of the operator, so EXPLAIN and the optimiser pass it by.
#[derive(Debug, Serialize)]
pub(crate) struct Fallback(pub Option<Attached<Plan>>);

impl Fallback {
    /// Whether `failure` was the GPU's, or the statement was cancelled. Any other may come from a lack
    /// of memory, or from a row that the plain plan never evaluates.
    pub fn is_final(failure: &DataFusionError) -> bool {
        let DataFusionError::External(cause) = failure.find_root() else { return false };
        matches!(cause.downcast_ref(), Some(Gpu(_) | NoGpu(_) | Cancelled))
    }

    /// Takes over after `failure`, unless that is final.
    pub fn take_over(&self, failure: DataFusionError, task: &Task) -> Result<Batches> {
        let Some(Attached(plan)) = self.0.as_ref().filter(|_| !Self::is_final(&failure)) else {
            return Err(failure);
        };
        Ok(execute_stream(reset_plan_states(plan.clone())?, task.context.clone())?.boxed())
    }

    /// `batches`, or those of this plan if the first of them is a failure.
    pub async fn backing(&self, mut batches: Batches, task: &Task) -> Result<Batches> {
        match batches.next().await {
            Some(Err(failure)) => self.take_over(failure, task),
            first => Ok(stream::iter(first).chain(batches).boxed()),
        }
    }

    /// A whole plan that runs `lowered`, with this one behind it.
    pub fn behind(self, lowered: Plan) -> Plan {
        let schema = lowered.schema();
        OperatorExec::plan(self, "with the plain plan behind it", &[lowered], &schema)
    }
}

impl Operator for Fallback {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let start = async move {
            let lowered = execute_stream(task.inputs[0].clone(), task.context.clone())?;
            self.backing(lowered.boxed(), &task).await
        };
        start.try_flatten_stream().boxed()
    }
}
