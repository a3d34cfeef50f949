//! LIMIT and DISTINCT ON as filters on a row number, which can then be counted for each binding.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    DistinctOn, Expr, FetchType, Limit, LogicalPlan, SkipType, Sort, SortExpr, Window, cast, lit,
};

use super::Unnester;
use crate::exprs::build::{Build, named};
use crate::exprs::ensure::ensure;

impl Unnester<'_> {
    pub(super) fn limit_as_filter(&mut self, limit: Limit) -> Result<LogicalPlan> {
        let number = self.fresh("number");
        let position = || Expr::from(number.clone());
        let kept = match (limit.get_skip_type()?, limit.get_fetch_type()?) {
            (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                let after = (skip > 0).then(|| position().gt(lit(skip as u64)));
                let last = fetch.map(|fetch| position().lt_eq(lit(skip as u64 + fetch as u64)));
                after.into_iter().chain(last).collect()
            }
            _ => {
                let count = |expr: Option<Box<Expr>>, absent: i64| {
                    expr.map_or(lit(absent), |it| {
                        let count = coalesce(vec![cast(*it, DataType::Int64), lit(absent)]);
                        let message = "LIMIT and OFFSET cannot be negative".into();
                        ensure(count.clone(), count.gt_eq(lit(0_i64)), message)
                    })
                };
                let position = cast(position(), DataType::Int64) - count(limit.skip, 0);
                vec![position.between(lit(1_i64), count(limit.fetch, i64::MAX))]
            }
        };
        self.below_projections(Arc::unwrap_or_clone(limit.input), &number, &kept)
    }

    /// The sort that a LIMIT follows may lie under a projection that drops its keys.
    fn below_projections(
        &mut self,
        plan: LogicalPlan,
        number: &datafusion::common::Column,
        kept: &[Expr],
    ) -> Result<LogicalPlan> {
        let columns = plan.columns();
        let (input, order) = match plan {
            // Grouping sets have a column that only the projection above them may see.
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_)
                if !matches!(plan.inputs()[0], LogicalPlan::Aggregate(_)) =>
            {
                return plan
                    .map_children(|it| {
                        self.below_projections(it, number, kept).map(Transformed::yes)
                    })
                    .data();
            }
            LogicalPlan::Sort(Sort { expr, input, fetch: None }) => {
                (Arc::unwrap_or_clone(input), expr)
            }
            other => (other, Vec::new()),
        };
        let input =
            Arc::new(self.numbered(input, Vec::new(), order, number)?.filter(kept.to_vec())?);
        let expr = vec![Expr::from(number.clone()).sort(true, false)];
        LogicalPlan::Sort(Sort { expr, input, fetch: None }).keep(&columns)
    }

    pub(super) fn distinct_on_as_filter(&mut self, distinct: DistinctOn) -> Result<LogicalPlan> {
        let DistinctOn { on_expr, select_expr, sort_expr, input, .. } = distinct;
        let number = self.fresh("number");
        let rows = self.numbered(
            Arc::unwrap_or_clone(input),
            on_expr,
            sort_expr.unwrap_or_default(),
            &number,
        )?;
        rows.filter([Expr::from(number).eq(lit(1_u64))])?.project(select_expr)
    }

    fn numbered(
        &mut self,
        input: LogicalPlan,
        partition: Vec<Expr>,
        mut order: Vec<SortExpr>,
        number: &datafusion::common::Column,
    ) -> Result<LogicalPlan> {
        // With its keys computed first, the sort need not carry the vectors that they come from.
        let mut keys = Vec::new();
        for key in order.iter_mut().filter(|key| !matches!(key.expr, Expr::Column(_))) {
            let name = self.fresh("order");
            keys.push(named(std::mem::replace(&mut key.expr, name.clone().into()), &name));
        }
        let mut call = row_number();
        if let Expr::WindowFunction(call) = &mut call {
            (call.params.partition_by, call.params.order_by) = (partition, order);
        }
        Window::try_new(vec![named(call, number)], Arc::new(input.extend(keys)?))
            .map(LogicalPlan::Window)
    }
}
