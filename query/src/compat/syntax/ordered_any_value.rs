//! DataFusion drops the ORDER BY of `any_value`, which asks for the first value that is not NULL.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-aggregate/src/any_value.rs>

use datafusion::common::Result;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr};

#[derive(Debug)]
pub(super) struct OrderedAnyValue;

impl ExprPlanner for OrderedAnyValue {
    fn plan_aggregate(&self, raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        if raw.func.name() != "any_value" || raw.order_by.is_empty() {
            return Ok(PlannerResult::Original(raw));
        }
        let RawAggregateExpr { args, filter, order_by, .. } = raw;
        let nulls = Some(NullTreatment::IgnoreNulls);
        let first =
            AggregateFunction::new_udf(first_value_udaf(), args, false, filter, order_by, nulls);
        Ok(PlannerResult::Planned(Expr::AggregateFunction(first)))
    }
}
