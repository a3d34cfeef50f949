use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    AggregateUDF, Cast, Expr, ExprSchemable, LogicalPlan, ScalarUDF, TryCast,
    WindowFunctionDefinition,
};
use datafusion::optimizer::AnalyzerRule;

use crate::exprs::{CheckedCast, as_call, visible_columns};
use crate::functions::aggregates::{ReduceTensors, Statistic};
use crate::functions::{Arguments, Overload, SimpleFunction};
use crate::runtime::Settings;
use crate::types::tensor::{TensorType, holds_halves};

/// Settles the calls whose meaning depends on their arguments, before anything is optimised.
#[derive(Debug)]
pub(crate) struct ResolveCalls;

impl AnalyzerRule for ResolveCalls {
    fn name(&self) -> &str {
        "resolve_tensor_calls"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|plan| {
            let columns = visible_columns(&plan);
            let names = NamePreserver::new(&plan);
            plan.map_expressions(|expr| {
                // Saving a name prints the whole expression, which most do not need.
                if !expr.exists(|part| Ok(may_change(part, &columns)))? {
                    return Ok(Transformed::no(expr));
                }
                let resolve_named = |expr: Expr| {
                    let name = names.save(&expr);
                    Ok(expr
                        .transform_up(|part| resolve(part, &columns, options))?
                        .update_data(|expr| name.restore(expr)))
                };
                match expr {
                    Expr::GroupingSet(_) => expr.map_children(resolve_named),
                    _ => resolve_named(expr),
                }
            })
        })
        .data()
    }
}

fn may_change(expr: &Expr, columns: &DFSchema) -> bool {
    matches!(expr, Expr::AggregateFunction(_) | Expr::WindowFunction(_))
        || checked_cast(expr, columns).is_some()
        || as_call::<Overload>(expr).is_some()
}

fn resolve(
    mut expr: Expr,
    columns: &DFSchema,
    options: &ConfigOptions,
) -> Result<Transformed<Expr>> {
    if let Some((cast, operand)) = checked_cast(&expr, columns) {
        return Ok(Transformed::yes(ScalarUDF::from(cast).call(vec![operand.clone()])));
    }
    if let Some((overload, arguments)) = as_call::<Overload>(&expr) {
        let mut expr = overload.expand(Arguments::new(arguments.to_vec(), columns)?)?;
        if let Some((function, arguments)) = as_call::<SimpleFunction>(&expr)
            && let Some(open) = function.with_open_size(arguments)
        {
            expr = ScalarUDF::from(open).call(arguments.to_vec());
        }
        return Ok(Transformed::yes(expr));
    }
    let (function, arguments) = match &mut expr {
        Expr::AggregateFunction(call) => (&mut call.func, &call.params.args),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Ok(Transformed::no(expr)),
        },
        _ => return Ok(Transformed::no(expr)),
    };
    if let Some(statistic) = function.inner().downcast_ref::<Statistic>() {
        *function = Arc::new(statistic.with_kernels(Settings::kernels(options)).into());
        return Ok(Transformed::yes(expr));
    }
    let Some(scalar) = scalar_aggregate(function, arguments, columns)? else {
        return Ok(Transformed::no(expr));
    };
    *function = scalar;
    Ok(Transformed::yes(expr))
}

fn scalar_aggregate(
    function: &AggregateUDF,
    arguments: &[Expr],
    columns: &DFSchema,
) -> Result<Option<Arc<AggregateUDF>>> {
    let Some(ours) = function.inner().downcast_ref::<ReduceTensors>() else { return Ok(None) };
    let types =
        arguments.iter().map(|argument| argument.get_type(columns)).collect::<Result<Vec<_>>>()?;
    Ok(ours.scalar_counterpart(&types))
}

/// The stand-in for a cast to a vector or matrix, between text and nested values, or from DOUBLE to FLOAT, and its operand.
fn checked_cast<'a>(expr: &'a Expr, columns: &DFSchema) -> Option<(CheckedCast, &'a Expr)> {
    let (Expr::Cast(Cast { expr: operand, field })
    | Expr::TryCast(TryCast { expr: operand, field })) = expr
    else {
        return None;
    };
    let target: &DataType = field.data_type();
    let is_canonical =
        TensorType::of_list(target).is_some_and(|tensor| tensor.data_type() == *target);
    let narrows = || {
        *target == DataType::Float32
            && operand.get_type(columns).is_ok_and(|from| from == DataType::Float64)
    };
    let has_text_form = || {
        let from = || operand.get_type(columns);
        target.is_string() && from().is_ok_and(|it| it.is_nested())
            || target.is_list() && from().is_ok_and(|it| it.is_string())
    };
    (is_canonical || holds_halves(target) || narrows() || has_text_form())
        .then(|| (CheckedCast::new(target.clone(), matches!(expr, Expr::TryCast(_))), &**operand))
}
