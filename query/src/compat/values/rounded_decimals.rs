//! The type of `round(decimal, places)` depends on whether the places are a literal. Coercion hides a
//! literal in a cast and folding makes one, so the type changes under the expressions around it.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions/src/math/round.rs>

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, lit};
use datafusion::optimizer::AnalyzerRule;

use crate::exprs::rewrite_expressions;

/// It runs before coercion.
#[derive(Debug)]
pub(crate) struct FixRoundedTypes;

impl AnalyzerRule for FixRoundedTypes {
    fn name(&self) -> &str {
        "fix_rounded_types"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, with_fixed_type)
    }
}

fn with_fixed_type(expr: &Expr, columns: &DFSchema) -> Result<Option<Expr>> {
    let Expr::ScalarFunction(call) = expr else { return Ok(None) };
    let ("round", [value, places]) = (call.name(), &call.args[..]) else { return Ok(None) };
    if !value.get_type(columns)?.is_decimal() {
        return Ok(None);
    }
    Ok(Some(match places.as_literal() {
        Some(places) => call.func.call(vec![value.clone(), lit(places.cast_to(&DataType::Int32)?)]),
        None => cast(expr.clone(), expr.get_type(columns)?),
    }))
}
