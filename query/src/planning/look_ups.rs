//! Correlated subqueries that look one value up, as in `SET x = (SELECT y FROM o WHERE o.id = t.id)`.
//!
//! DataFusion runs a correlated subquery only if it is an aggregate. So the matches are collected
//! in a list, and the outer query takes the one item of it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, UInt32Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::functions_aggregate::expr_fn::array_agg;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Projection, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Subquery, Volatility,
};

use crate::compat::resources::wrapping_take::take;

/// The subquery of `expr` and its projection, if it is such a look-up.
pub(super) fn as_look_up(expr: &Expr) -> Option<(&Subquery, &Projection)> {
    let Expr::ScalarSubquery(subquery) = expr else { return None };
    let LogicalPlan::Projection(select) = &*subquery.subquery else { return None };
    let LogicalPlan::Filter(filter) = &*select.input else { return None };
    let is_aggregated = matches!(*filter.input, LogicalPlan::Aggregate(_));
    (!subquery.outer_ref_columns.is_empty() && select.expr.len() == 1 && !is_aggregated)
        .then_some((subquery, select))
}

pub(super) fn through_a_list(subquery: &Subquery, select: &Projection) -> Result<Expr> {
    let matches = LogicalPlanBuilder::from(select.input.clone())
        .aggregate(Vec::<Expr>::new(), [array_agg(select.expr[0].clone().unalias())])?;
    let matches = Subquery { subquery: Arc::new(matches.build()?), ..subquery.clone() };
    let only_item = OnlyItem(Signature::any(1, Volatility::Immutable));
    Ok(ScalarUDF::from(only_item).call(vec![Expr::ScalarSubquery(matches)]))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyItem(Signature);

impl ScalarUDFImpl for OnlyItem {
    fn name(&self) -> &str {
        "only_item"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match arguments {
            [DataType::List(item)] => Ok(item.data_type().clone()),
            other => internal_err!("only_item was given {other:?}"),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let lists = call.args[0].to_array(call.number_rows)?;
        let lists = lists.as_list::<i32>();
        let item = |row| match lists.is_valid(row).then(|| lists.value_length(row)) {
            None | Some(0) => Ok(None),
            Some(1) => Ok(Some(lists.value_offsets()[row] as u32)),
            Some(_) => exec_err!("a subquery that stands for one value gave more than one row"),
        };
        let items = (0..lists.len()).map(item).collect::<Result<UInt32Array>>()?;
        Ok(ColumnarValue::Array(take(lists.values(), &items)?))
    }
}
