//! An operator under supervision. To rules and to EXPLAIN it looks like the operator alone.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan,
    PlanProperties, ReplaceChildrenOptions, StatisticsArgs,
};

use super::Terms;
use super::handover::{Consumer, Handover};
use super::widths::Widths;
use crate::compat::files::guarded_scan;
use crate::compat::resources::window_memory::Backlog;
use crate::compat::resources::{list_keys, sliced_batches};
use crate::operators::Plan;
use crate::runtime::bare_context;

#[derive(Debug, Clone)]
pub(super) struct Supervised {
    operator: Plan,
    batch_rows: usize,
    consumer: Consumer,
    terms: Arc<Terms>,
}

impl Supervised {
    pub fn new(operator: Plan, widths: Widths, consumer: Consumer, terms: Arc<Terms>) -> Self {
        Self { operator, batch_rows: terms.rows_of(widths.own), consumer, terms }
    }

    fn around(&self, operator: Plan) -> Plan {
        Arc::new(Self { operator, ..self.clone() })
    }

    /// The consumer's context, or one that differs from it where this operator needs that.
    fn context(&self, given: &Arc<TaskContext>, backlog: Option<Arc<Backlog>>) -> Arc<TaskContext> {
        let runtime =
            list_keys::runtime_for(&self.operator, given.runtime_env(), &self.terms.memory);
        let runtime = sliced_batches::runtime_for(&self.operator, runtime);
        let is_resized = given.session_config().batch_size() != self.batch_rows;
        if !is_resized && backlog.is_none() && Arc::ptr_eq(&runtime, &given.runtime_env()) {
            return given.clone();
        }
        let mut config = given.session_config().clone();
        if is_resized {
            config = config.with_batch_size(self.batch_rows);
        }
        if let Some(backlog) = backlog {
            config.set_extension(backlog);
        }
        bare_context(config, runtime)
    }
}

impl DisplayAs for Supervised {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for Supervised {
    fn execute(
        &self,
        partition: usize,
        given: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let backlog = Backlog::of(&self.operator, &self.terms.memory)?;
        let batches = self.operator.execute(partition, self.context(&given, backlog.clone()))?;
        let batches = guarded_scan(self.operator.as_ref(), batches);
        Ok(Handover::stream(batches, backlog, self.consumer.clone(), &given, self.terms.clone()))
    }

    fn name(&self) -> &str {
        self.operator.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.operator.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.operator.children()
    }

    fn replace_children(
        self: Arc<Self>,
        inputs: Vec<Plan>,
        options: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        Ok(self.around(self.operator.clone().replace_children(inputs, options)?))
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
        self.replace_children(inputs, options)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.around(self.operator.clone().reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.around(self.operator.with_new_state(state)?))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.apply_expressions(visit)
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.operator.maintains_input_order()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.operator.benefits_from_input_partitioning()
    }

    fn fetch(&self) -> Option<usize> {
        self.operator.fetch()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.operator.metrics()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.operator.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.operator.statistics_from_inputs(inputs, arguments)
    }
}
