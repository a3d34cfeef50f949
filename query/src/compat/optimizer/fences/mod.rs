//! DataFusion drops or moves a sort by what operators claim of their rows. A [`Fence`] stops a claim
//! that is false, or a filter that must sink no further.

mod grouping_set_order;
mod inlined_projections;
mod join_order;
pub(super) mod repeated_names;
mod sort_below_offset;
mod union_constants;

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, StatisticsArgs,
};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct PlaceFences;

impl PhysicalOptimizerRule for PlaceFences {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let (plan, _) = inlined_projections::fence(plan)?;
        let plan = sort_below_offset::fence(plan, false)?.data;
        plan.transform_up(|it| {
            join_order::fence(it)?
                .transform_data(grouping_set_order::fence)?
                .transform_data(union_constants::fence)
        })
        .data()
    }

    fn name(&self) -> &str {
        "place_fences"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Whether `operator` sorts its input, or will be given a sort.
fn sorts(operator: &Plan) -> bool {
    operator.is::<SortExec>() || operator.required_input_ordering().iter().any(Option::is_some)
}

/// Whether `plan` claims an order, or may once sorts are added.
fn may_be_ordered(plan: &Plan) -> Result<bool> {
    let has_order = |it: &Plan| !it.equivalence_properties().oeq_class().is_empty();
    Ok(has_order(plan) || plan.exists(|it| Ok(sorts(it)))?)
}

/// Whether `plan` claims that columns are constant, or equal to one another.
fn has_equivalences(plan: &Plan) -> bool {
    !plan.equivalence_properties().eq_group().is_empty()
}

/// It passes its input on.
#[derive(Debug)]
struct Fence {
    input: Plan,
    stops: Stops,
    properties: Arc<PlanProperties>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stops {
    /// Of order, constants and partitioning, on their way up.
    Claims,
    /// And projections, on their way down.
    Filters,
    /// Filters and projections, until the rule that placed it has run.
    FiltersForNow,
}

impl Fence {
    fn above(input: Plan) -> Plan {
        let partitions = input.output_partitioning().partition_count();
        let properties = PlanProperties::clone(input.properties())
            .with_eq_properties(EquivalenceProperties::new(input.schema()))
            .with_partitioning(Partitioning::UnknownPartitioning(partitions));
        Arc::new(Self { input, stops: Stops::Claims, properties: Arc::new(properties) })
    }

    fn against(stops: Stops, input: Plan) -> Plan {
        Arc::new(Self { properties: input.properties().clone(), stops, input })
    }
}

impl DisplayAs for Fence {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.stops {
            Stops::Claims => "FenceExec: nothing is assumed of the order of these rows",
            _ => "FenceExec: no filter is pushed below this",
        })
    }
}

impl ExecutionPlan for Fence {
    fn name(&self) -> &str {
        "FenceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(match self.stops {
            Stops::Claims => Self::above(inputs.swap_remove(0)),
            stops => Self::against(stops, inputs.swap_remove(0)),
        })
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.stops != Stops::Claims]
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<PhysicalExprRef>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        match self.stops {
            Stops::Claims => FilterDescription::from_children(filters, &self.children()),
            _ => Ok(FilterDescription::all_unsupported(&filters, &self.children())),
        }
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        outcome: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        Ok(FilterPushdownPropagation::if_all(outcome))
    }
}
