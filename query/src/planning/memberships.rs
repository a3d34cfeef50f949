//! IN and EXISTS subqueries that DataFusion would answer wrongly, and so delete the wrong rows.
//!
//! Its joins know only true and false. That is right where NULL and false both drop the row, but not
//! under NOT, IS NULL or CASE. It also takes an aggregate over no rows for no row.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit, not,
};

/// The `condition` of a WHERE or a HAVING, in a form that DataFusion gets right.
pub(super) fn with_exact_memberships(
    condition: Expr,
    columns: &DFSchema,
) -> Result<Transformed<Expr>> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => {
            condition.map_children(|side| with_exact_memberships(side, columns))
        }
        Expr::InSubquery(InSubquery { negated: false, .. }) => exact(condition, None),
        other => other.transform_up(|part| exact(part, Some(columns))),
    }
}

/// With `columns`, NULL must be told from false.
fn exact(expr: Expr, columns: Option<&DFSchema>) -> Result<Transformed<Expr>> {
    let (Expr::Exists(Exists { subquery, negated })
    | Expr::InSubquery(InSubquery { subquery, negated, .. })) = &expr
    else {
        return Ok(Transformed::no(expr));
    };
    let is_correlated = !subquery.outer_ref_columns.is_empty();
    let skips_rows = |plan: &LogicalPlan| {
        Ok(matches!(plan, LogicalPlan::Limit(limit) if limit.skip.is_some())
            && !plan.all_out_ref_exprs().is_empty())
    };
    if is_correlated && subquery.subquery.exists(skips_rows)? {
        return plan_err!("OFFSET is not supported in a subquery that refers to the outer query");
    }
    let is_one_row = is_correlated && is_one_row(&subquery.subquery);
    let holds = match (&expr, columns) {
        (Expr::Exists(_), _) if is_one_row => lit(true),
        (Expr::InSubquery(InSubquery { expr: value, .. }), _) if is_one_row => {
            Expr::clone(value).eq(Expr::ScalarSubquery(subquery.clone()))
        }
        (Expr::InSubquery(InSubquery { expr: value, .. }), Some(columns))
            if may_meet_null(value, subquery, columns) =>
        {
            three_valued(value, subquery)?
        }
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(if *negated { not(holds) } else { holds }))
}

fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => is_one_row(&projection.input),
        other => {
            matches!(other, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty())
        }
    }
}

fn may_meet_null(value: &Expr, subquery: &Subquery, columns: &DFSchema) -> bool {
    match &subquery.subquery.schema().fields()[..] {
        [item] => item.is_nullable() || value.nullable(columns).unwrap_or(true),
        _ => false,
    }
}

/// `value IN subquery`: true on a match, and else NULL if any comparison was with a NULL.
fn three_valued(value: &Expr, subquery: &Subquery) -> Result<Expr> {
    let exists = |rows: LogicalPlanBuilder| -> Result<Expr> {
        let rows =
            if subquery.outer_ref_columns.is_empty() { rows.limit(0, Some(1))? } else { rows };
        Ok(Expr::Exists(Exists::new(
            Subquery { subquery: Arc::new(rows.build()?), ..subquery.clone() },
            false,
        )))
    };
    let items = LogicalPlanBuilder::from(subquery.subquery.clone());
    let item = Expr::Column(items.schema().qualified_field(0).into());
    let has_null = exists(items.clone().filter(item.is_null())?)?;
    let is_unknown = has_null.or(value.clone().is_null().and(exists(items)?));
    let matches =
        Expr::InSubquery(InSubquery::new(Box::new(value.clone()), subquery.clone(), false));
    Ok(matches.is_true().or(is_unknown.and(lit(ScalarValue::Boolean(None)))))
}
