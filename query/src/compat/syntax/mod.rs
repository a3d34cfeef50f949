//! SQL that DataFusion accepts, and then misreads or takes too long to plan.

mod backtracking;
mod call_chains;
pub(super) mod inlined_filters;
mod materialized_ctes;
mod named_windows;
mod nested_aliases;
mod ordered_any_value;
mod repeated_operands;
mod set_operation_chains;
mod shown_names;
mod similar_to;
mod text_ranges;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::SessionContext;

pub(crate) use self::backtracking::Backtracking;
pub(crate) use self::call_chains::shorten_chain;
pub(crate) use self::materialized_ctes::MaterializedCtes;
pub(crate) use self::named_windows::NamedWindows;
pub(crate) use self::nested_aliases::NestedAliases;
pub(crate) use self::set_operation_chains::balance_set_operations;
pub(crate) use self::shown_names::quote_shown_names;
use crate::exprs::rewrite_expressions;

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    context.add_analyzer_rule(Arc::new(RepairExpressions));
    context.state_ref().write().register_expr_planner(Arc::new(ordered_any_value::OrderedAnyValue))
}

/// The repairs that need the final types of operands.
#[derive(Debug)]
struct RepairExpressions;

impl AnalyzerRule for RepairExpressions {
    fn name(&self) -> &str {
        "repair_expressions"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |expr, columns| match expr {
            Expr::Like(_) | Expr::SimilarTo(_) => similar_to::translate(expr, columns),
            Expr::WindowFunction(_) => text_ranges::refuse(expr, columns).map(|()| None),
            _ => repeated_operands::evaluate_once(expr, columns),
        })
    }
}
