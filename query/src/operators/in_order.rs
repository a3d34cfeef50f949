//! Keeps a table's order through a query that only filters its rows and computes on them.
//!
//! Users set such a result beside their own arrays, but DataFusion deals batches out to threads and
//! takes them back as they finish. So the query is planned for one thread, and each of its steps
//! then works on several batches at once and hands them on in the order in which they came.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use futures::stream::{self};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use serde::Serialize;

use super::exec::OperatorExec;
use super::inputs::in_memory;
use super::{Batches, Operator, Plan, Task};
use crate::exprs::Attached;
use crate::runtime::outcome_of;
use crate::sources::SegmentScanExec;

/// `plan`, which has one partition, with each step working on up to `threads` batches at once.
pub(crate) fn spread_in_order(plan: Plan, threads: usize, batch_rows: usize) -> Result<Plan> {
    if threads == 1 || rows_read(&plan) <= batch_rows {
        return Ok(plan);
    }
    plan.transform_up(|step| Ok(spread(step, threads))).data()
}

fn rows_read(plan: &Plan) -> usize {
    match (plan.downcast_ref::<SegmentScanExec>(), in_memory(plan.as_ref())) {
        (Some(scan), _) => scan.size().rows,
        (_, Some(table)) => table.partitions().iter().flatten().map(RecordBatch::num_rows).sum(),
        _ => plan.children().into_iter().map(rows_read).sum(),
    }
}

fn spread(step: Arc<dyn ExecutionPlan>, threads: usize) -> Transformed<Arc<dyn ExecutionPlan>> {
    let is_per_batch = step.is::<FilterExec>() || step.is::<ProjectionExec>();
    if !is_per_batch || step.benefits_from_input_partitioning() != [true] {
        return Transformed::no(step);
    }
    let input = step.children()[0].clone();
    let spec = InOrderSpec { step: Attached(step.clone()), threads };
    let plan = OperatorExec::plan(spec, step.name(), &[input], &step.schema());
    // A filter's own limit now holds only for each batch.
    Transformed::yes(match step.fetch() {
        Some(fetch) => Arc::new(GlobalLimitExec::new(plan, 0, Some(fetch))),
        None => plan,
    })
}

#[derive(Debug, Serialize)]
pub(crate) struct InOrderSpec {
    /// Each batch takes the place of its input.
    pub step: Attached<Plan>,
    pub threads: usize,
}

impl Operator for InOrderSpec {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let schema = task.inputs[0].schema();
        let batches =
            std::future::ready(execute_stream(task.inputs[0].clone(), task.context.clone()));
        let threads = self.threads;
        let start = move |batch| {
            let (step, schema, context) =
                (self.step.0.clone(), schema.clone(), task.context.clone());
            outcome_of(SpawnedTask::spawn(async move {
                let input = MemorySourceConfig::try_new_exec(&[vec![batch]], schema, None)?;
                let step = step.map_children(|_| Ok(Transformed::yes(input.clone()))).data()?;
                collect(step, context).await
            }))
        };
        let outputs = batches.try_flatten_stream().map_ok(start).try_buffered(threads);
        outputs.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
    }
}
