//! Decides which parameters a plan reads as it runs, and which become constants of it.
//!
//! A generic plan keeps its placeholders, and so serves other arguments too. Only those that shape
//! the plan, such as a LIMIT, are filled in, which ties it to their values. Any other plan runs
//! once, and has all small values filled in, so that a file's reader can skip by them.

use std::sync::Arc;

use core_db::least_bytes;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, lit};
use datafusion::optimizer::simplify_expressions::THRESHOLD_INLINE_INLIST;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::create_physical_expr;

use super::lowering::below_steps;
use crate::compat::optimizer::simplify;
use crate::compat::values::{as_equals_any, repair_expr};
use crate::exprs::{
    any_expression, any_part, as_placeholder, derived_placeholder, has_placeholder, parameter_call,
    parameter_number, rewrite_named,
};
use crate::runtime::{Execution, LARGEST_CONSTANT_BYTES};
use crate::types::tensor::{Shape, TensorType};

/// The first rule of the optimiser.
#[derive(Debug)]
pub(crate) struct BindParameters;

impl OptimizerRule for BindParameters {
    fn name(&self) -> &str {
        "bind_parameters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let (options, is_parameter) = (config.options(), |it: &Expr| {
            as_placeholder(it).is_some() || matches!(it, Expr::Placeholder(_))
        });
        let execution = &Execution::of(&options);
        let has_parameters = !execution.arguments.is_empty() && any_expression(&plan, is_parameter);
        if !(has_parameters || execution.is_generic() && any_expression(&plan, is_large_constant)) {
            return Ok(Transformed::no(plan));
        }
        if !execution.is_generic() {
            let is_small = |value: &ScalarValue| {
                !value.data_type().is_nested() || value.size() <= LARGEST_CONSTANT_BYTES
            };
            return rewrite_named(plan, |expr| {
                fill_in(expr, execution, &is_small)?.transform_data(|expr| {
                    expr.transform_down(|it| derive(it, execution, &options))
                })
            });
        }
        // A bound on a row number is the k of a search.
        let shapes_plan = match &plan {
            LogicalPlan::Filter(filter) => {
                matches!(below_steps(&filter.input), LogicalPlan::Window(_))
            }
            other => matches!(other, LogicalPlan::Limit(_)),
        };
        rewrite_named(plan, |expr| {
            let expr = expr.transform_up(in_list_as_any)?;
            let expr = expr
                .transform_data(|expr| expr.transform_down(|it| derive(it, execution, &options)))?;
            let expr = expr
                .transform_data(|expr| expr.transform_up(|it| fill_in_arguments(it, execution)))?;
            expr.transform_data(|expr| {
                fill_in(expr, execution, &|value| shapes_plan && value.data_type().is_numeric())
            })
        })
    }
}

/// `expr` with a literal for each parameter whose value `is_wanted`.
pub(crate) fn fill_in(
    expr: Expr,
    execution: &Execution,
    is_wanted: &dyn Fn(&ScalarValue) -> bool,
) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        // DataFusion binds the VALUES for an external table itself, and gives them its columns' types.
        if let Expr::Placeholder(it) = &part
            && let Some(number) = parameter_number(&it.id)
        {
            let value = lit(execution.parameter(number)?);
            return Ok(Transformed::yes(
                it.field.iter().fold(value, |value, field| cast(value, field.data_type().clone())),
            ));
        }
        match as_placeholder(&part)
            .filter(|&it| execution.peek(it).is_ok_and(|value| is_wanted(&value)))
        {
            Some(number) => Ok(Transformed::yes(lit(execution.parameter(number)?))),
            None => Ok(Transformed::no(part)),
        }
    })
}

/// Aggregates and window functions take their constant arguments, such as the n of `ntile`, as literals.
fn fill_in_arguments(call: Expr, execution: &Execution) -> Result<Transformed<Expr>> {
    if !matches!(call, Expr::AggregateFunction(_) | Expr::WindowFunction(_)) {
        return Ok(Transformed::no(call));
    }
    call.map_children(|argument| match as_placeholder(&argument) {
        Some(_) => fill_in(argument, execution, &|_| true),
        None => Ok(Transformed::no(argument)),
    })
}

/// Makes a constant over parameters, such as `relu($1)`, a parameter of its own. As a folded
/// literal would be, it is then computed once, and not for each batch. A large constant such as
/// `eye(2048)` becomes one too, because DataFusion prints and hashes a literal again and again.
fn derive(
    expr: Expr,
    execution: &Execution,
    options: &Arc<ConfigOptions>,
) -> Result<Transformed<Expr>> {
    if as_placeholder(&expr).is_some() || !is_constant(&expr) {
        return Ok(Transformed::no(expr));
    } else if !has_placeholder(&expr) && !is_large_constant(&expr) {
        return Ok(Transformed::new(expr, false, TreeNodeRecursion::Jump));
    }
    // This runs before the caller has the rows, and dropping those must be able to stop a long product.
    let is_large_matrix = |value: ScalarValue| {
        matches!(
            TensorType::of(&value.data_type()),
            Some(TensorType { shape: Shape::Matrix(..), .. })
        ) && value.size() > LARGEST_CONSTANT_BYTES
    };
    let value_of = |part: &Expr| execution.peek(as_placeholder(part)?).ok();
    if any_part(&expr, |part| value_of(part).is_some_and(is_large_matrix)) {
        return Ok(Transformed::no(expr));
    }
    let (no_columns, mut props) = (Arc::new(DFSchema::empty()), ExecutionProps::new());
    props.config_options = Some(options.clone());
    let context = SimplifyContext::builder()
        .with_schema(no_columns.clone())
        .with_config_options(options.clone())
        .build();
    let (data_type, meaning) = (expr.get_type(&no_columns)?, expr.human_display().to_string());
    let number = execution.number_of_derived(expr, |expr| {
        let simplified = simplify(expr, &context)?.data;
        let typed = match simplified.get_type(&no_columns)? == data_type {
            true => simplified,
            false => cast(simplified, data_type.clone()),
        };
        let repaired = repair_expr(calls_for_placeholders(typed)?.data, &no_columns)?.data;
        create_physical_expr(&repaired, &no_columns, &props, &Default::default())
    })?;
    Ok(Transformed::yes(derived_placeholder(number, data_type, meaning)))
}

/// DataFusion reads the items of a long IN while it plans, which would tie the plan to them.
fn in_list_as_any(expr: Expr) -> Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::InList(test)
            if test.list.len() > THRESHOLD_INLINE_INLIST
                && test.list.iter().all(is_constant)
                && test.list.iter().any(has_placeholder) =>
        {
            Transformed::yes(as_equals_any(test))
        }
        other => Transformed::no(other),
    })
}

fn is_constant(expr: &Expr) -> bool {
    use Expr::*;
    !any_part(expr, |part| match part {
        ScalarFunction(_) => part.is_volatile_node(),
        ScalarVariable(..) => as_placeholder(part).is_none(),
        Literal(..) | BinaryExpr(_) | Cast(_) | TryCast(_) | Case(_) | Between(_) | Like(_) => {
            false
        }
        Not(_) | Negative(_) | IsNull(_) | IsNotNull(_) | IsTrue(_) | IsFalse(_) => false,
        _ => true,
    })
}

fn is_large_constant(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(_))
        && is_constant(expr)
        && expr
            .get_type(&DFSchema::empty())
            .is_ok_and(|it| least_bytes(&it) > LARGEST_CONSTANT_BYTES)
}

fn calls_for_placeholders(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        Ok(parameter_call(&part).map_or(Transformed::no(part), Transformed::yes))
    })
}

/// Readies the placeholders that are left in `plan` for DataFusion's physical planner.
pub(crate) fn with_parameter_calls(plan: LogicalPlan) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| match any_expression(&node, |it| as_placeholder(it).is_some())
    {
        true => rewrite_named(node, calls_for_placeholders),
        false => Ok(Transformed::no(node)),
    };
    plan.transform_up_with_subqueries(replace).data()
}
