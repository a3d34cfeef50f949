//! Optimisations that change answers, and those without which a plan cannot run.

mod computed_structs;
mod endless_limits;
mod false_keys;
mod fences;
mod merged_comparisons;
mod null_safe_keys;
mod pinned_conditions;
pub(crate) mod required_rules;
mod simplifier;
mod sort_under_projection;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::prelude::SessionContext;

pub(crate) use self::endless_limits::{NO_LIMIT, is_barrier};
pub(crate) use self::simplifier::{drops_digits, simplify};
use super::resources::constant_lists;
use super::syntax::inlined_filters;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;
pub(super) type Rewritten = Result<Transformed<LogicalPlan>>;
/// Decides whether a rule is applied to a plan, and in what form it sees it.
type Guard = fn(LogicalPlan, &dyn Fn(LogicalPlan) -> Rewritten) -> Rewritten;

pub(crate) fn install(context: &SessionContext) {
    let mut state = context.state();
    let repaired = |rule: &Rule| -> Rule {
        let guards: &[Guard] = match rule.name() {
            "simplify_expressions" => return Arc::new(simplifier::Simplify),
            "push_down_filter" => &[
                inlined_filters::bound_growth,
                |plan, rule| rule(merged_comparisons::put_literals_last(plan)?),
                pinned_conditions::keep_pinned,
            ],
            "common_sub_expression_eliminate" => &[constant_lists::keep_in_place],
            "extract_leaf_expressions" | "push_down_leaf_projections" => {
                &[computed_structs::keep_whole]
            }
            "extract_equijoin_predicate" => {
                &[|plan, rule| rule(null_safe_keys::as_condition(plan)?)]
            }
            "eliminate_cross_join" => {
                &[|plan, rule| rule(null_safe_keys::all_as_conditions(plan)?)]
            }
            "eliminate_duplicated_expr" | "replace_distinct_aggregate" => {
                &[|plan, rule| rule(false_keys::forget_if_seen(plan)?)]
            }
            "eliminate_join" | "optimize_projections" => {
                &[|plan, rule| rule(false_keys::forget(plan)?)]
            }
            _ => &[],
        };
        guards.iter().fold(rule.clone(), |rule, &guard| Arc::new(Guarded { guard, rule }))
    };
    let keys_again: Rule = Arc::new(ExtractEquijoinPredicate::new());
    let logical = state.optimizers().iter().chain([&keys_again]).map(repaired).collect();
    let mut physical = state.physical_optimizers().to_vec();
    for rule in physical.iter_mut().filter(|rule| rule.name().starts_with("FilterPushdown")) {
        *rule = Arc::new(fences::repeated_names::FilterPushdown(rule.clone()));
    }
    // By then the sides of joins are settled, and no sort has been added or dropped.
    let position = physical.iter().position(|rule| rule.name() == "join_selection");
    physical.insert(position.map_or(0, |it| it + 1), Arc::new(fences::PlaceFences));
    // The two planners may disagree on whether a CASE can be NULL, which harms no aggregate.
    state.config_mut().options_mut().execution.skip_physical_aggregate_schema_check = true;
    let session_id = state.session_id().to_owned();
    *context.state_ref().write() = SessionStateBuilder::new_from_existing(state)
        .with_session_id(session_id)
        .with_optimizer_rules(logical)
        .with_physical_optimizer_rules(physical)
        .build();
}

/// The repairs to the limits of an optimised plan.
pub(crate) fn repair_limits(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(endless_limits::remove)?.data;
    plan.transform_down_with_subqueries(sort_under_projection::sink_limit).data()
}

/// One of DataFusion's rules, which is shown only plans that it gets right.
#[derive(Debug)]
struct Guarded {
    guard: Guard,
    rule: Rule,
}

impl OptimizerRule for Guarded {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        (self.guard)(plan, &|plan| self.rule.rewrite(plan, config))
    }
}
