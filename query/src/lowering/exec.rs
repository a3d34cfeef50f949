//! The one physical operator that every lowered node becomes, and what their bodies share.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DataFusionError, Result};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, collect_partitioned, execute_stream,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

/// Turns logical expressions into physical ones.
pub(super) struct Compiler<'a> {
    pub session: &'a dyn Session,
    pub subqueries: &'a PhysicalPlanningContext,
}

impl Compiler<'_> {
    pub fn compile(&self, expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        create_physical_expr(expr, schema, self.session.execution_props(), self.subqueries)
    }
}

/// What a lowered node does when it runs.
pub(super) trait Body: fmt::Debug + Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// What EXPLAIN shows after the name.
    fn description(&self) -> &str;

    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>>;

    fn run(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>>;
}

/// It has one partition, because kernels bring their own threads.
#[derive(Debug, Clone)]
pub(super) struct LoweredExec {
    body: Arc<dyn Body>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl LoweredExec {
    pub fn plan(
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
            body: Arc::new(body),
            inputs: inputs.to_vec(),
            properties: Arc::new(properties),
        })
    }
}

impl DisplayAs for LoweredExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", self.body.description()),
            _ => write!(f, "{}: {}", self.body.name(), self.body.description()),
        }
    }
}

impl ExecutionPlan for LoweredExec {
    fn name(&self) -> &str {
        self.body.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.body.expressions().into_iter().try_fold(TreeNodeRecursion::Continue, |state, expr| {
            state.visit_sibling(|| visit(expr))
        })
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inputs, ..Arc::unwrap_or_clone(self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            self.body.clone().run(self.inputs.clone(), context),
        )))
    }
}

/// The rows of `input` in any order. A table in memory comes as whole segments rather than slices
/// of a batch's size, so that a kernel can read its memory in place.
pub(super) fn large_batches(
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

/// All of `input` as one batch, partition after partition.
pub(super) async fn whole(
    input: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
) -> Result<RecordBatch> {
    let schema = input.schema();
    let batches: Vec<RecordBatch> = match in_memory(input.as_ref()) {
        Some(_) => large_batches(input, context)?.try_collect().await?,
        None => collect_partitioned(input, context).await?.concat(),
    };
    Ok(concat_batches(&schema, &batches)?)
}

fn in_memory(plan: &dyn ExecutionPlan) -> Option<&MemorySourceConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// Runs `work` off the threads that drive other queries.
pub(super) async fn blocking<R: Send + 'static>(
    work: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<R> {
    SpawnedTask::spawn_blocking(work)
        .join_unwind()
        .await
        .map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))?
}

/// Cuts `0..len` into `(start, len)` pieces of at most `step`.
pub(super) fn pieces(len: usize, step: usize) -> impl Iterator<Item = (usize, usize)> {
    compute_bridge::steps(len, step).map(|piece| (piece.start, piece.len()))
}
