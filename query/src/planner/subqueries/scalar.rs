//! Subqueries that stand for one value.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, internal_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{
    Expr, FetchType, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery, lit,
};

use super::domain::{Domain, Outer};
use super::flatten::{Matters, peel, replace_columns};
use super::sole::{sole_value, some_value};
use super::{Unnester, can_stay};
use crate::compat::empty_subquery;
use crate::exprs::build::{Build, as_exprs, column_of};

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
            // One row need not be counted.
            LogicalPlan::Limit(it)
                if matches!(it.get_fetch_type()?, FetchType::Literal(Some(0 | 1))) =>
            {
                let (rows, matches) = self.for_all_rows(&mut outer, subquery.clone())?;
                let mut flat =
                    self.flat(rows.plan, as_exprs(&subquery.columns()), &rows.keys, matches)?;
                let value = flat.items.remove(0);
                return Ok((
                    outer.finish(|rows| rows.join(JoinType::Left, flat.rows, flat.matches))?,
                    value,
                ));
            }
            _ => {
                let calls = [some_value(subquery.columns().remove(0)), count(lit(1_i64))];
                let [any, rows] = calls.each_ref().map(|call| column_of(call).into());
                value = sole_value(any, rows);
                aggregate = subquery.clone().aggregate(Vec::new(), calls.into())?;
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
