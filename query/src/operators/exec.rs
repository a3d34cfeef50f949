use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs,
};
use futures::TryStreamExt;

use super::inputs::is_in_memory;
use super::names::name_of_operator;
use super::{Operator, Plan, Task};
use crate::exprs::attached_expressions;
use crate::runtime::Settings;

/// An [`Operator`] in a plan. It usually has one partition, because kernels bring their own threads.
#[derive(Debug, Clone)]
pub(crate) struct OperatorExec {
    pub(super) operator: Arc<dyn Operator>,
    /// What EXPLAIN shows after the name.
    pub(super) description: Arc<str>,
    pub(super) inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl OperatorExec {
    pub fn plan(
        operator: impl Operator,
        description: impl Into<Arc<str>>,
        inputs: &[Plan],
        schema: &SchemaRef,
    ) -> Plan {
        Self::new(Arc::new(operator), description.into(), inputs.to_vec(), schema.clone())
    }

    pub(super) fn new(
        operator: Arc<dyn Operator>,
        description: Arc<str>,
        inputs: Vec<Plan>,
        schema: SchemaRef,
    ) -> Arc<Self> {
        // Saying that an endless input needs endless memory makes DataFusion refuse it.
        let boundedness = match inputs.iter().any(|input| input.boundedness().is_unbounded()) {
            true => Boundedness::Unbounded { requires_infinite_memory: true },
            false => Boundedness::Bounded,
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(schema, [operator.ordering()]),
            Partitioning::UnknownPartitioning(partitions_of(&*operator, &inputs)),
            EmissionType::Final,
            boundedness,
        );
        Arc::new(Self {
            operator,
            description,
            inputs,
            properties: Arc::new(properties),
            metrics: Default::default(),
        })
    }

    /// The operator of `plan`, if it is an `O`.
    pub fn operator_of<O: Operator>(plan: &Plan) -> Option<Arc<O>> {
        let operator: Arc<dyn Any + Send + Sync> = plan.downcast_ref::<Self>()?.operator.clone();
        operator.downcast().ok()
    }

    fn task(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<(Arc<Task>, BaselineMetrics)> {
        let (metrics, options) =
            (BaselineMetrics::new(&self.metrics, partition), context.session_config().options());
        let partitions = self.properties.partitioning.partition_count();
        let task = Task {
            inputs: self.inputs.clone(),
            partition: (partitions > 1).then_some((partition, partitions)),
            schema: self.schema(),
            engine: Settings::engine(options)?,
            kernels: Settings::kernels(options),
            compute_time: metrics.elapsed_compute().clone(),
            constants: Default::default(),
            context,
        };
        Ok((Arc::new(task), metrics))
    }
}

/// A table in memory is read in place and in order, whatever its partitions.
fn partitions_of(operator: &dyn Operator, inputs: &[Plan]) -> usize {
    match inputs {
        [only] if operator.runs_per_partition() && !is_in_memory(only) => {
            only.output_partitioning().partition_count()
        }
        _ => 1,
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", self.description),
            _ => write!(f, "{}: {}", self.name(), self.description),
        }
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        name_of_operator(&*self.operator)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        let is_file = |input: &Plan| input.is::<DataSourceExec>() && !is_in_memory(input);
        self.inputs
            .iter()
            .map(|it| self.operator.takes_rows_in_any_order() && is_file(it))
            .collect()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        attached_expressions(|| self.operator.to_json()).iter().apply_until_stop(visit)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        let Self { operator, description, properties, .. } = Arc::unwrap_or_clone(self);
        if partitions_of(&*operator, &inputs) != properties.partitioning.partition_count() {
            return Ok(Self::new(
                operator,
                description,
                inputs,
                properties.eq_properties.schema().clone(),
            ));
        }
        Ok(Arc::new(Self {
            operator,
            description,
            inputs,
            properties,
            metrics: Default::default(),
        }))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = self.operator.expected_rows().map_or(Precision::Absent, Precision::Inexact);
        let mut statistics = Statistics::new_unknown(&self.schema()).with_num_rows(rows);
        statistics.calculate_total_byte_size(&self.schema());
        Ok(Arc::new(statistics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (task, metrics) = self.task(partition, context)?;
        let batches = self.operator.clone().run(task).map_ok(move |it| it.record_output(&metrics));
        let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
