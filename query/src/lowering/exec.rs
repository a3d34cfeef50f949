//! The one physical operator that every lowered node becomes, and what their bodies share.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use core_db::row_bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Result, resources_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream, execute_stream_partitioned,
};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::compat::values::repair_expr;
use crate::engine::outcome_of;

pub(crate) type Inputs = Vec<Arc<dyn ExecutionPlan>>;

/// Turns logical expressions into physical ones.
pub(crate) struct Compiler<'a> {
    pub session: &'a dyn Session,
    pub subqueries: &'a PhysicalPlanningContext,
}

impl Compiler<'_> {
    pub fn compile(&self, expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        let expr = repair_expr(expr.clone(), schema)?.data;
        create_physical_expr(&expr, schema, self.session.execution_props(), self.subqueries)
    }
}

/// What a lowered node does when it runs.
pub(crate) trait Body: Any + fmt::Debug + Send + Sync {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>>;

    /// If so, a file is read by all threads.
    fn takes_rows_in_any_order(&self) -> bool {
        false
    }

    /// Its batches may be of any size.
    fn run(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>>;
}

/// It has one partition, because kernels bring their own threads.
#[derive(Debug, Clone)]
pub(crate) struct LoweredExec {
    name: &'static str,
    /// What EXPLAIN shows after the name.
    description: String,
    body: Arc<dyn Body>,
    /// How many times the usual number of rows a batch may have.
    batch_factor: usize,
    inputs: Inputs,
    properties: Arc<PlanProperties>,
}

impl LoweredExec {
    /// The body and the inputs of `plan`, if its body is a `B`.
    pub fn parts<B: Body>(plan: &Arc<dyn ExecutionPlan>) -> Option<(Arc<B>, Inputs)> {
        let Self { body, inputs, .. } = plan.downcast_ref()?;
        let body: Arc<dyn Any + Send + Sync> = body.clone();
        Some((body.downcast().ok()?, inputs.clone()))
    }

    /// `plan` for rows that go straight to the user, and so need not fit an operator's cache.
    pub fn with_large_batches(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        match plan.downcast_ref::<Self>() {
            Some(lowered) => Arc::new(Self { batch_factor: 16, ..lowered.clone() }),
            None => plan,
        }
    }

    pub fn plan(
        name: &'static str,
        description: String,
        body: impl Body,
        inputs: &[Arc<dyn ExecutionPlan>],
        schema: SchemaRef,
    ) -> Arc<dyn ExecutionPlan> {
        // Saying that an endless input needs endless memory makes DataFusion refuse it.
        let boundedness = match inputs.iter().any(|input| input.boundedness().is_unbounded()) {
            true => Boundedness::Unbounded { requires_infinite_memory: true },
            false => Boundedness::Bounded,
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            boundedness,
        );
        Arc::new(Self {
            name,
            description,
            body: Arc::new(body),
            batch_factor: 1,
            inputs: inputs.to_vec(),
            properties: Arc::new(properties),
        })
    }
}

impl DisplayAs for LoweredExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", self.description),
            _ => write!(f, "{}: {}", self.name, self.description),
        }
    }
}

impl ExecutionPlan for LoweredExec {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        let is_spread =
            |input: &Arc<dyn ExecutionPlan>| self.body.takes_rows_in_any_order() && is_file(input);
        self.inputs.iter().map(is_spread).collect()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.body.expressions().into_iter().try_fold(TreeNodeRecursion::Continue, |state, expr| {
            state.visit_sibling(|| visit(expr))
        })
    }

    fn with_new_children(self: Arc<Self>, inputs: Inputs) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inputs, ..Arc::unwrap_or_clone(self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let most_rows = context.session_config().batch_size().saturating_mul(self.batch_factor);
        let split = move |rows: RecordBatch| {
            let cuts = pieces(rows.num_rows(), most_rows);
            futures::stream::iter(cuts.map(move |(start, len)| Ok(rows.slice(start, len))))
        };
        let batches = self.body.clone().run(self.inputs.clone(), context).map_ok(split);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}

/// The rows of `input` in any order. A table in memory comes as whole segments rather than slices
/// of a batch's size, so that a kernel can read its memory in place.
pub(crate) fn large_batches(
    input: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let Some(memory) = in_memory(input.as_ref()) else {
        return Ok(execute_stream(input, context)?.boxed());
    };
    let partitions =
        (0..memory.partitions().len()).map(|partition| memory.open(partition, context.clone()));
    Ok(futures::stream::iter(partitions.collect::<Result<Vec<_>>>()?).flatten().boxed())
}

/// An input as one batch.
pub(crate) struct Whole {
    pub rows: RecordBatch,
    /// For a table in memory or on disk, the segments that `rows` joins.
    pub parts: Vec<RecordBatch>,
}

/// All of `input`, partition after partition. What is not read in place is added to `memory`.
pub(crate) async fn whole(
    input: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    memory: &Arc<MemoryReservation>,
) -> Result<Whole> {
    whole_within(input, context, memory, usize::MAX).await
}

/// The same, but it fails as soon as `memory` holds more than `most_bytes`.
pub(crate) async fn whole_within(
    input: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    memory: &Arc<MemoryReservation>,
    most_bytes: usize,
) -> Result<Whole> {
    let (schema, is_stored) = (input.schema(), is_stored(&input));
    let batches: Vec<RecordBatch> = if is_stored {
        large_batches(input, context)?.try_collect().await?
    } else {
        let collect = |batches: SendableRecordBatchStream| {
            let memory = memory.clone();
            let counted = batches.map(move |batch| {
                if memory.size() > most_bytes {
                    return resources_err!("an input is past the limit of {most_bytes} bytes");
                }
                batch.and_then(|batch| memory.try_grow(row_bytes(&batch)).map(|()| batch))
            });
            outcome_of(SpawnedTask::spawn(counted.try_collect::<Vec<_>>()))
        };
        let partitions: Vec<_> =
            execute_stream_partitioned(input, context)?.into_iter().map(collect).collect();
        try_join_all(partitions).await?.concat()
    };
    let copied = if batches.len() > 1 { batches.iter().map(row_bytes).sum() } else { 0 };
    memory.try_grow(copied)?;
    let rows = concat_batches(&schema, &batches)?;
    if is_stored {
        return Ok(Whole { rows, parts: batches });
    }
    memory.shrink(copied);
    Ok(Whole { rows, parts: Vec::new() })
}

pub(crate) fn is_stored(input: &Arc<dyn ExecutionPlan>) -> bool {
    in_memory(input.as_ref()).is_some()
}

fn is_file(input: &Arc<dyn ExecutionPlan>) -> bool {
    input.is::<DataSourceExec>() && !is_stored(input)
}

pub(crate) fn in_memory(plan: &dyn ExecutionPlan) -> Option<&MemorySourceConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// Cuts `0..len` into `(start, len)` pieces of at most `step`.
pub(crate) fn pieces(len: usize, step: usize) -> impl Iterator<Item = (usize, usize)> {
    compute_bridge::steps(len, step).map(|piece| (piece.start, piece.len()))
}
