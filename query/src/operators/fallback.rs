//! An operator that holds its inputs whole keeps the plan that it replaced, which streams and spills.

use compute_bridge::Error::{Cancelled, Gpu, NoGpu};
use datafusion::common::{DataFusionError, Result};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::{Batches, Plan, Task};
use crate::exprs::Attached;

/// It is no child of the operator, so EXPLAIN and the optimiser pass it by.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Fallback(pub Option<Attached<Plan>>);

impl Fallback {
    /// Whether `failure` was the GPU's, or the statement was cancelled. Any other may come from a lack
    /// of memory, or from a row that the plain plan never evaluates.
    pub fn is_final(failure: &DataFusionError) -> bool {
        let DataFusionError::External(cause) = failure.find_root() else { return false };
        matches!(cause.downcast_ref(), Some(Gpu(_) | NoGpu(_) | Cancelled))
    }

    /// Takes over after `failure`, unless that is final.
    pub fn run(&self, failure: DataFusionError, task: &Task) -> Result<Batches> {
        let Some(Attached(plan)) = self.0.as_ref().filter(|_| !Self::is_final(&failure)) else {
            return Err(failure);
        };
        Ok(execute_stream(reset_plan_states(plan.clone())?, task.context.clone())?.boxed())
    }
}
