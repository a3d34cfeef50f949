//! Ranks, lengths and positions are unsigned. They cannot be negated, and beside a BIGINT they turn
//! into decimals, so that `rank() OVER () / 2` has a fraction. Here they are BIGINTs.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-window/src/rank.rs>

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr,
};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, cast};
use datafusion::prelude::SessionContext;

use super::window_call;
use crate::exprs::Adaptation;
use crate::exprs::adapted::adapted;

const FUNCTIONS: [&str; 6] = [
    "array_dims",
    "array_length",
    "array_ndims",
    "array_position",
    "array_positions",
    "cardinality",
];
const OVER_ROWS: [&str; 6] =
    ["approx_distinct", "dense_rank", "ntile", "rank", "regr_count", "row_number"];

pub(super) fn install(context: &SessionContext) -> Result<()> {
    for usual in FUNCTIONS.into_iter().filter_map(|name| context.udf(name).ok()) {
        context.register_udf(adapted(usual, Signed));
    }
    context.state_ref().write().register_expr_planner(Arc::new(Signed))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Signed;

impl Adaptation for Signed {
    fn result_type(usual: &DataType) -> DataType {
        match usual {
            DataType::List(_) => DataType::new_list(DataType::Int64, true),
            _ => DataType::Int64,
        }
    }

    fn invoke(&self, usual: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let signed = call.return_type().clone();
        usual.inner().invoke_with_args(call)?.cast_to(&signed, None)
    }
}

/// A cast around the call leaves that in sight of the rules that look for `row_number`.
impl ExprPlanner for Signed {
    fn plan_window(&self, raw: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        Ok(match OVER_ROWS.contains(&raw.func_def.name()) {
            true => PlannerResult::Planned(cast(window_call(raw), DataType::Int64)),
            false => PlannerResult::Original(raw),
        })
    }

    fn plan_aggregate(&self, raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        if !OVER_ROWS.contains(&raw.func.name()) {
            return Ok(PlannerResult::Original(raw));
        }
        let RawAggregateExpr { func, args, distinct, filter, order_by, null_treatment } = raw;
        let call =
            AggregateFunction::new_udf(func, args, distinct, filter, order_by, null_treatment);
        Ok(PlannerResult::Planned(cast(Expr::AggregateFunction(call), DataType::Int64)))
    }
}
