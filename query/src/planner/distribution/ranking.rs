//! A step that needs only the first k rows of each partition gets the first k of each shard.

use std::collections::BTreeSet;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Sort, Window, lit};

use super::Distribution;
use super::split::is_search;
use crate::exprs::Approximately;
use crate::exprs::build::{Build, named};
use crate::operators::search::Counting;
use crate::planner::lowering::{Flat, Ranking};

impl Distribution<'_> {
    /// `plan` is the top of some projections and filters, which say what is read of the step below them.
    pub(super) fn ranked(&mut self, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let above = Flat::of(plan)?;
        let step = above.base;
        let Ok(ranking) = Ranking::of(step, &above.filters, &|expr| Some(expr.clone())) else {
            return Ok(None);
        };
        let (input, is_aggregate) = (step.inputs()[0], matches!(step, LogicalPlan::Aggregate(_)));
        let is_unsuited = |expr: &Expr| expr.is_volatile() || matches!(expr, Expr::GroupingSet(_));
        if is_aggregate && !is_search(step) || step.expressions().iter().any(is_unsuited) {
            return Ok(None);
        }
        let Some(split) = self.scans.split(input) else { return Ok(None) };

        // The step runs again, on the values of its operands. Their vectors need not travel.
        let mut sent = Sent::default();
        let own = step.expressions().into_iter().map(|expr| sent.operands_of(expr));
        let mut own = own.collect::<Result<Vec<_>>>()?;
        if !is_aggregate {
            let read = above.columns.iter().chain(&above.filters).flat_map(Expr::column_refs);
            let read =
                BTreeSet::from_iter(read.filter_map(|it| input.schema().maybe_index_of_column(it)));
            for at in read {
                sent.add(Expr::Column(input.schema().qualified_field(at).into()));
            }
        }
        if let LogicalPlan::Window(_) = step {
            own = own
                .into_iter()
                .zip(step.columns().last())
                .map(|(call, name)| named(call, name))
                .collect();
        }
        if sent.0.is_empty() {
            return Ok(None);
        }
        let fragment = first_rows(input.clone(), &ranking)?.project(sent.0)?;
        let Some(rows) = self.gathered_below(fragment, split)? else { return Ok(None) };
        let mut rows = step.with_new_exprs(own, vec![rows])?;
        if is_aggregate {
            rows = rows.rename(&step.columns())?;
        }
        let rows = above.filters.iter().try_fold(rows, |rows, it| rows.filter([it.clone()]))?;
        let outputs =
            above.columns.into_iter().zip(plan.columns()).map(|(it, name)| named(it, &name));
        rows.project(outputs.collect()).map(Some)
    }
}

/// The columns that the workers send.
#[derive(Default)]
struct Sent(Vec<Expr>);

impl Sent {
    /// What stands for `value` on the coordinator.
    fn add(&mut self, value: Expr) -> Expr {
        let value = Approximately::key(&value).cloned().unwrap_or(value);
        if !value.any_column_refs() {
            return value;
        }
        let known = self.0.iter().position(|it| it.clone().unalias() == value);
        let number = known.unwrap_or(self.0.len());
        let name = value
            .try_as_col()
            .cloned()
            .unwrap_or_else(|| Column::from_name(format!("__sent_{number}")));
        self.0.extend(known.is_none().then(|| named(value, &name)));
        name.into()
    }

    /// A key or a call of a step, over what is sent.
    fn operands_of(&mut self, expr: Expr) -> Result<Expr> {
        match expr.unalias_nested().data {
            call @ (Expr::AggregateFunction(_) | Expr::WindowFunction(_)) => {
                call.map_children(|operand| Ok(Transformed::yes(self.add(operand)))).data()
            }
            key => Ok(self.add(key)),
        }
    }
}

fn first_rows(input: LogicalPlan, ranking: &Ranking) -> Result<LogicalPlan> {
    // An aggregate may skip the rows with a NULL value, so those must not crowd the others out.
    let nullable = ranking.required().filter(|it| it.nullable(input.schema()).unwrap_or(true));
    let partition = Vec::from_iter(
        ranking.partition.iter().cloned().chain(nullable.cloned().map(Expr::is_null)),
    );
    let (order, k) = (ranking.order.clone(), ranking.k);
    let mut number = WindowFunction::new(
        match ranking.counting {
            Counting::RowNumber if partition.is_empty() => {
                return Ok(LogicalPlan::Sort(Sort {
                    expr: order,
                    input: input.into(),
                    fetch: Some(k),
                }));
            }
            Counting::RowNumber => row_number_udwf(),
            Counting::Rank => rank_udwf(),
            Counting::DenseRank => dense_rank_udwf(),
        },
        Vec::new(),
    );
    (number.params.partition_by, number.params.order_by) = (partition, order);
    let name = Column::from_name("__rank_in_shard");
    let window = Window::try_new(vec![named(number.into(), &name)], input.into())?;
    LogicalPlan::Window(window).filter([Expr::from(name).lt_eq(lit(k as u64))])
}
