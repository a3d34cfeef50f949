use std::fmt;
use std::sync::Arc;

use core_db::{Name, ZONE_ROWS};
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryFutureExt, stream};

use super::POSITION_COLUMN;
use super::spec::{InputRows, ScanSize, ScanSpec};
use super::steps::Step;
use crate::exprs::{Attached, RowSelection, attached_expressions};
use crate::runtime::{Assumption, ExecutionSlot};

type Plan = Arc<dyn ExecutionPlan>;

/// The scan of a stored table. Its batches are slices of chunks, and an operator of ours can ask which.
#[derive(Debug)]
pub(crate) struct SegmentScanExec {
    spec: Arc<ScanSpec>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SegmentScanExec {
    pub fn plan(spec: ScanSpec) -> Plan {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(spec.schema()),
            Partitioning::UnknownPartitioning(spec.partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Arc::new(Self { spec: Arc::new(spec), properties, metrics: Default::default() })
    }

    /// `input` for an operator of ours. Filters and projections over a scan of vectors, or of their positions, become steps of it.
    pub fn for_operator(input: &Plan) -> Plan {
        let has_positions = |plan: &Plan| Ok(plan.schema().index_of(POSITION_COLUMN).is_ok());
        let has_vectors = input.schema().fields().iter().any(|it| it.data_type().is_list())
            || input.exists(has_positions).unwrap_or(false);
        if has_vectors || input.is::<Self>() { Self::with_steps(input) } else { input.clone() }
    }

    /// `input` as one scan, if it is only filters and projections over one.
    pub fn with_steps(input: &Plan) -> Plan {
        fn folded(plan: &Plan) -> Option<ScanSpec> {
            if let Some(scan) = plan.downcast_ref::<SegmentScanExec>() {
                return Some(ScanSpec::clone(&scan.spec));
            }
            let mut spec = folded(plan.children().first()?)?;
            spec.steps.push(Step::of(plan, &spec.slot)?);
            Some(spec)
        }
        let inexact = |spec: ScanSpec| {
            Self::plan(ScanSpec { size: ScanSize { is_exact: false, ..spec.size }, ..spec })
        };
        folded(input).map_or_else(|| input.clone(), inexact)
    }

    /// This scan, of the table as the execution in `slot` has it.
    pub fn in_slot(&self, slot: ExecutionSlot) -> Plan {
        Self::plan(ScanSpec { slot: Attached(slot), ..ScanSpec::clone(&self.spec) })
    }

    pub fn table(&self) -> Name {
        self.spec.name()
    }

    pub fn size(&self) -> ScanSize {
        self.spec.size
    }

    /// The rows of all partitions, in order, where they lie.
    pub async fn read_in_place(&self, context: Arc<TaskContext>) -> Result<Vec<InputRows>> {
        let metrics = BaselineMetrics::new(&self.metrics, 0);
        let parts = self.spec.clone().read(0, 1, context).await?;
        metrics.record_output(parts.iter().map(|part| part.selection.len()).sum());
        Ok(parts)
    }
}

impl DisplayAs for SegmentScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ScanSpec { zone_filter, steps, partitions, .. } = &*self.spec;
        let mut parts =
            vec![format!("table={}", self.table().last()), format!("partitions={partitions}")];
        parts.extend(zone_filter.iter().map(|filter| format!("zones={}", filter.0)));
        parts.extend(steps.iter().map(ToString::to_string));
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", parts.join("\n")),
            _ => write!(f, "{}: {}", self.name(), parts.join(", ")),
        }
    }
}

impl ExecutionPlan for SegmentScanExec {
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

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        let (spec, properties) = (self.spec.clone(), self.properties.clone());
        Ok(Arc::new(Self { spec, properties, metrics: Default::default() }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        attached_expressions(|| serde_json::to_vec(&*self.spec)).iter().apply_until_stop(visit)
    }

    /// DataFusion asks this whether or not the parent gains, so a table of few segments keeps its order.
    fn repartitioned(&self, partitions: usize, _: &ConfigOptions) -> Result<Option<Plan>> {
        let spec = || ScanSpec { partitions, ..ScanSpec::clone(&self.spec) };
        Ok((self.size().segments >= partitions).then(|| Self::plan(spec())))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        wanted: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let ScanSize { rows, is_exact, row_bytes, .. } = self.size();
        let parts = wanted.partition().map_or(1, |_| self.spec.partitions);
        let mut statistics = Statistics::new_unknown(&self.schema());
        statistics.num_rows = Precision::Inexact(rows.div_ceil(parts));
        statistics.total_byte_size =
            Precision::Inexact(rows.div_ceil(parts).saturating_mul(row_bytes));
        if is_exact && parts == 1 {
            self.spec.slot.get().assume(|| Assumption::RowCount { name: self.table(), rows });
            statistics.num_rows = Precision::Exact(rows);
        }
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
        let (schema, metrics) = (self.schema(), BaselineMetrics::new(&self.metrics, partition));
        let gather =
            move |rows: RowSelection| Ok(rows.gather(schema.clone())?.record_output(&metrics));
        let parts = self.spec.clone().read(partition, self.spec.partitions, context);
        let batches = parts
            .map_ok(|parts| stream::iter(parts.into_iter().flat_map(pieces)).map(gather))
            .try_flatten_stream();
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), Box::pin(batches)))))
    }
}

/// Rows with gaps must be copied, so they come a zone at a time. Where that has no gap, it is a slice.
fn pieces(InputRows { selection, .. }: InputRows) -> Vec<RowSelection> {
    let without_list =
        |(_, piece): (usize, RowSelection)| match piece.row(piece.len() - 1) - piece.row(0) + 1
            == piece.len()
        {
            true => RowSelection::all(piece.batch.slice(piece.row(0), piece.len())),
            false => piece,
        };
    match selection.rows {
        Some(_) => selection.pieces(ZONE_ROWS).map(without_list).collect(),
        None => vec![selection],
    }
}
