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
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use datafusion::prelude::DataFrame;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::exec::{Body, Inputs, LoweredExec, in_memory};
use super::inspect::has_subqueries;
use crate::engine::outcome_of;
use crate::tables::StoredTable;

/// The rows of any query, in its table's order if it reads one table row by row.
pub(crate) async fn execute_query(query: DataFrame) -> Result<SendableRecordBatchStream> {
    let (mut state, plan) = query.into_parts();
    let plan = state.optimize(&plan)?;
    let options = state.config_mut().options_mut();
    let mut threads = 1;
    if is_row_by_row(&plan) {
        let allowed = std::mem::replace(&mut options.execution.target_partitions, 1);
        if options.optimizer.enable_round_robin_repartition {
            threads = allowed;
        }
    }
    let mut plan = state.query_planner().create_physical_plan(&plan, &state).await?;
    if threads > 1 && rows_read(&plan) > state.config().batch_size() {
        plan = plan.transform_up(|step| Ok(spread(step, threads))).data()?;
    }
    execute_stream(plan, state.task_ctx())
}

fn is_row_by_row(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Limit, Projection, SubqueryAlias, TableScan};
    match plan {
        _ if has_subqueries(plan) => false,
        Projection(_) | Filter(_) | Limit(_) | SubqueryAlias(_) => {
            plan.inputs().into_iter().all(is_row_by_row)
        }
        TableScan(scan) => source_as_provider(&scan.source)
            .is_ok_and(|table| table.is::<StoredTable>() || table.is::<MemTable>()),
        _ => false,
    }
}

fn rows_read(plan: &Arc<dyn ExecutionPlan>) -> usize {
    match in_memory(plan.as_ref()) {
        Some(table) => table.partitions().iter().flatten().map(RecordBatch::num_rows).sum(),
        None => plan.children().into_iter().map(rows_read).sum(),
    }
}

fn spread(step: Arc<dyn ExecutionPlan>, threads: usize) -> Transformed<Arc<dyn ExecutionPlan>> {
    let is_per_batch = step.is::<FilterExec>() || step.is::<ProjectionExec>();
    if !is_per_batch || step.benefits_from_input_partitioning() != [true] {
        return Transformed::no(step);
    }
    let input = step.children()[0].clone();
    let body = InOrder { step: step.clone(), threads };
    let plan = LoweredExec::plan("InOrderExec", step.name().into(), body, &[input], step.schema());
    // A filter's own limit now holds only for each batch.
    Transformed::yes(match step.fetch() {
        Some(fetch) => Arc::new(GlobalLimitExec::new(plan, 0, Some(fetch))),
        None => plan,
    })
}

#[derive(Debug)]
struct InOrder {
    /// Each batch takes the place of its input.
    step: Arc<dyn ExecutionPlan>,
    threads: usize,
}

impl Body for InOrder {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn run(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let schema = inputs[0].schema();
        let batches = std::future::ready(execute_stream(inputs[0].clone(), context.clone()));
        let threads = self.threads;
        let start = move |batch| {
            let (step, schema, context) = (self.step.clone(), schema.clone(), context.clone());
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
