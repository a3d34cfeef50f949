//! Subqueries that stand for one value.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, UInt32Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::expr_fn::array_agg;
use datafusion::logical_expr::{
    ColumnarValue, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Subquery, Volatility, lit,
};

use super::domain::{Domain, Outer};
use super::flatten::{Matters, peel, replace_columns};
use super::{Unnester, can_stay};
use crate::compat::empty_subquery;
use crate::exprs::build::{Build, as_exprs, column_of};
use crate::types::take;

/// A scalar subquery or an EXISTS that depends on nothing, in the form that DataFusion computes once.
pub(super) fn computed_once(expr: Expr) -> Result<Transformed<Expr>> {
    let value = |subquery| {
        empty_subquery::nullable(Subquery {
            subquery,
            outer_ref_columns: Vec::new(),
            spans: Default::default(),
        })
    };
    Ok(Transformed::yes(match expr {
        Expr::ScalarSubquery(it) if can_stay(&it.subquery) => value(it.subquery),
        Expr::Exists(it) if can_stay(&it.subquery.subquery) => {
            let first =
                LogicalPlanBuilder::from(it.subquery.subquery).limit(0, Some(1))?.build()?;
            let found = value(Arc::new(first.project(vec![lit(true)])?));
            if it.negated { found.is_null() } else { found.is_not_null() }
        }
        other => return Ok(Transformed::no(other)),
    }))
}

impl Unnester<'_> {
    /// `input` with `subquery` joined to it, and the subquery's value.
    pub(super) fn scalar(
        &mut self,
        input: LogicalPlan,
        subquery: &LogicalPlan,
    ) -> Result<(LogicalPlan, Expr)> {
        let mut outer = Outer::new(input);
        let (body, mut items) =
            peel(subquery, as_exprs(&subquery.columns()), Matters::ValuesAndCount)?;
        let (mut aggregate, mut value) = (body.clone(), items.remove(0));
        match body {
            LogicalPlan::EmptyRelation(it) if it.produce_one_row => {
                return Ok((outer.plan().clone(), outer.bind(value)?));
            }
            LogicalPlan::Aggregate(it) if it.group_expr.is_empty() => {}
            _ => {
                let all = array_agg(subquery.columns().remove(0).into());
                let only_item = OnlyItem(Signature::any(1, Volatility::Immutable));
                value = ScalarUDF::from(only_item).call(vec![column_of(&all).into()]);
                aggregate = subquery.clone().aggregate(Vec::new(), vec![all])?;
            }
        }

        let (columns, empty_values) = (aggregate.columns(), values_for_no_rows(&aggregate)?);
        let mut domain = Domain::new(self, &mut outer, &aggregate)?;
        let rows = if domain.is_empty() {
            domain.keyed(aggregate, Vec::new())
        } else {
            domain.aggregate(aggregate, false)?
        };
        let matches = domain.matches(&rows.keys);
        let flat = self.flat(rows.plan, as_exprs(&columns), &rows.keys, matches)?;
        let complete = |(result, empty): (Expr, Option<Expr>)| match empty {
            Some(empty) => coalesce(vec![result, empty]),
            None => result,
        };
        let results: Vec<_> = flat.items.into_iter().zip(empty_values).map(complete).collect();
        let value = outer.bind(replace_columns(value, &columns, &results)?)?;
        Ok((outer.finish(|rows| rows.join(JoinType::Left, flat.rows, flat.matches))?, value))
    }
}

/// What each aggregate gives for no rows, if not NULL. Those are counts, which are never NULL.
fn values_for_no_rows(plan: &LogicalPlan) -> Result<Vec<Option<Expr>>> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return internal_err!("no aggregate") };
    let value = |(call, field): (&Expr, &datafusion::arrow::datatypes::FieldRef)| {
        let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
            return Ok(None);
        };
        let value = call.func.default_value(field.data_type())?;
        Ok((!value.is_null()).then(|| lit(value)))
    };
    aggregate.aggr_expr.iter().zip(aggregate.schema.fields()).map(value).collect()
}

/// The one item of a list. It is checked where it is used, so an untaken CASE branch cannot fail.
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
