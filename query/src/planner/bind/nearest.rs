//! Nearest joins, as the LATERAL subqueries with ORDER BY and LIMIT that they stand for.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ExprSchema, Result, plan_err};
use datafusion::functions::math::expr_fn::isnan;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Sort};

use super::Binder;
use super::scope::{Relation, Scope};
use crate::exprs::build::{Build, holds, named};
use crate::sql::Nearest;
use crate::types::tensor::sql_name;

impl Binder<'_> {
    /// The best rows of `right` for one row of `left`.
    pub(super) fn nearest(
        &mut self,
        clause: Nearest,
        kind: JoinType,
        left: &Relation,
        right: Relation,
    ) -> Result<Relation> {
        if !matches!(kind, JoinType::Inner | JoinType::Left) {
            return plan_err!("NEAREST takes JOIN or LEFT JOIN");
        }
        let outer = left.plan.schema();
        let schema = Arc::new(outer.join(right.plan.schema())?);
        let scope =
            Scope { names: [&left.names[..], &right.names].concat(), schema, ..Scope::empty() };
        let score = self.within([scope], |binder| binder.row_expr(clause.score, "NEAREST"))?;
        let score = score.transform_up(|part| match part {
            Expr::Column(column) if holds(outer, &column) => Ok(Transformed::yes(
                Expr::OuterReferenceColumn(outer.field_from_column(&column)?.clone(), column),
            )),
            other => Ok(Transformed::no(other)),
        });

        let (columns, name) = (right.plan.columns(), Column::from_name(self.fresh("score")));
        let rows = right.plan.extend([named(score?.data, &name)])?;
        let data_type = rows.final_schema(self.options())?.field(columns.len()).data_type().clone();
        if !data_type.is_numeric() {
            return plan_err!(
                "the score of NEAREST must be a number, not {}",
                sql_name(&data_type)
            );
        }
        // NULL and NaN sort last and are dropped after the LIMIT, so the search itself has no condition.
        let score = Expr::from(name);
        let key = match (clause.is_similarity, data_type.is_floating()) {
            (true, true) => (-score.clone()).sort(true, false),
            (is_similarity, _) => score.clone().sort(!is_similarity, false),
        };
        let is_candidate =
            if data_type.is_floating() { !isnan(score) } else { score.is_not_null() };
        let sorted =
            LogicalPlan::Sort(Sort { expr: vec![key], input: Arc::new(rows), fetch: None });
        let plan =
            self.limit(sorted, None, Some(clause.count))?.filter([is_candidate])?.keep(&columns)?;
        Ok(Relation { plan, is_lateral: true, ..right })
    }
}
