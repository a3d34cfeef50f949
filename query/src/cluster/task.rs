//! The one node of a stage that is sent to a worker. There it plans its request, and runs that.

use std::fmt;
use std::sync::Arc;

use compute_bridge::CancelOnDrop;
use datafusion::arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::StreamExt;
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use super::messages::{Report, Request, to_ipc};
use super::server::{Handler, Refusal};

/// The contexts that tell a worker's own errors from those of the line to it.
pub(super) const FAILED: &str = "the task failed";
pub(super) const LACKS_TABLES: &str = "the worker lacks a table";
/// The label under which a report travels with the metrics.
const REPORT: &str = "report";

type Plan = Arc<dyn ExecutionPlan>;

/// Where a worker puts the rows of a task.
pub(crate) struct Reply {
    batches: Sender<Result<RecordBatch>>,
    rows: usize,
}

impl Reply {
    pub async fn send(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        let stream = Arc::new(LargeBinaryArray::from_iter_values([to_ipc(batch)?]));
        let envelope = RecordBatch::try_new(envelope(), vec![stream])?;
        self.batches.send(Ok(envelope)).await.map_err(|_| exec_datafusion_err!("nobody is waiting"))
    }
}

/// Each batch travels as an Arrow stream in one value. Arrow Flight would change some types, and garble large lists.
fn envelope() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("rows", DataType::LargeBinary, false)]))
}

/// The Arrow streams in an [`envelope`].
pub(super) fn streams_in(envelope: &RecordBatch) -> impl Iterator<Item = &[u8]> {
    envelope.columns().iter().filter_map(|it| it.as_binary_opt::<i64>()).flatten().flatten()
}

pub(super) struct TaskExec {
    request: Request,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// `None` on the coordinator.
    handler: Option<Arc<dyn Handler>>,
}

impl TaskExec {
    pub fn plan(request: Request, handler: Option<Arc<dyn Handler>>) -> Plan {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(envelope()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Arc::new(Self { request, properties, metrics: Default::default(), handler })
    }
}

/// The report among a task's `metrics`.
pub(super) fn report_in(metrics: &MetricsSet) -> Option<Report> {
    let label = metrics.iter().flat_map(|it| it.labels()).find(|it| it.name() == REPORT)?;
    serde_json::from_str(label.value()).ok()
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    /// Dropping the stream, as a closed call does, stops the work.
    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(handler) = self.handler.clone() else {
            return internal_err!("a task runs only on a worker");
        };
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema(), 2);
        let (request, metrics) = (self.request.clone(), self.metrics.clone());
        // A status must not wait behind the tasks.
        let threads =
            if request.plan.is_empty() { Handle::current() } else { handler.threads().clone() };
        let mut reply = Reply { batches: stream.tx(), rows: 0 };
        // The work itself could be dropped only when it next waits.
        let on_drop = CancelOnDrop::default();
        let cancel = on_drop.0.clone();
        let work = async move {
            let report =
                handler.run(request, &mut reply, &cancel).await.map_err(
                    |refusal| match refusal {
                        Refusal::LacksTables => {
                            exec_datafusion_err!("send its manifest").context(LACKS_TABLES)
                        }
                        Refusal::Failed(cause) => cause.context(FAILED),
                    },
                )?;
            let report = serde_json::to_string(&Report { rows: reply.rows, ..report });
            let report = report.map_err(|cause| DataFusionError::External(cause.into()))?;
            MetricBuilder::new(&metrics).with_new_label(REPORT, report).global_counter(REPORT);
            Ok(())
        };
        stream.spawn_on(work, &threads);
        let stream = stream.build().inspect(move |_| {
            let _held = &on_drop;
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream)))
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for TaskExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(self.name()).finish_non_exhaustive()
    }
}

/// With the handler that a worker gives each task.
#[derive(Debug)]
pub(super) struct TaskCodec(pub Option<Arc<dyn Handler>>);

impl PhysicalExtensionCodec for TaskCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let request = Request::decode(bytes).map_err(|it| DataFusionError::External(it.into()))?;
        Ok(TaskExec::plan(request, self.0.clone()))
    }

    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(task) = node.downcast_ref::<TaskExec>() else {
            return internal_err!("{} is no task", node.name());
        };
        task.request.encode(bytes).map_err(|cause| DataFusionError::External(cause.into()))
    }
}
