//! Finds a scan that can be split so that the rows of a plan are those of its shards, put together.
//!
//! Any rows of a scan will do below filters, projections and joins. A GROUP BY or a window needs all
//! rows of a key on one worker. The workers share their storage, so each picks its keys from the scan,
//! and nothing is shuffled.

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, Join, LogicalPlan, Operator, Window};

use super::merge::is_mergeable;
use super::scans::Scans;
use crate::exprs::{any_expression, any_part};
use crate::functions::aggregates::ReduceTensors;
use crate::planner::lowering::{Ranking, has_distance, is_call_to, is_exact_key};
use crate::planner::spool::With;

pub(super) struct Split {
    /// The input to take at each node, from the scan up.
    pub path: Vec<usize>,
    /// The column of the scan whose values must stay together.
    pub key: Option<Column>,
    /// Whether a GROUP BY is on the path.
    pub has_groups: bool,
    /// What the scan reads, times the rows that each of its rows meets in a cross join.
    pub work: usize,
    bytes: usize,
}

impl Scans {
    /// The largest scan that can be split.
    pub fn split(&self, plan: &LogicalPlan) -> Option<Split> {
        self.split_keeping(plan, None)
    }

    /// Rows that agree in the column with the number `key` come from one shard.
    fn split_keeping(&self, plan: &LogicalPlan, key: Option<usize>) -> Option<Split> {
        if any_expression(plan, Expr::is_volatile_node) {
            return None;
        }
        let inputs = plan.inputs();
        let column_of = |expr: &Expr| number_in(inputs[0], expr);
        // Each is an input, and what it must keep together.
        let ways: Vec<(usize, Option<usize>)> = match (plan, key) {
            (LogicalPlan::TableScan(scan), _) => {
                let (bytes, columns) = (self.get(scan)?.bytes, plan.schema());
                let key = key.map(|at| Column::from(columns.qualified_field(at)));
                let is_exact = key.iter().all(|key| is_exact_key(&key.clone().into(), columns));
                return is_exact.then_some(Split {
                    path: Vec::new(),
                    key,
                    has_groups: false,
                    work: bytes,
                    bytes,
                });
            }
            (LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_), _)
            | (LogicalPlan::Projection(_) | LogicalPlan::Unnest(_), None) => vec![(0, key)],
            (LogicalPlan::Projection(it), Some(at)) => vec![(0, Some(column_of(&it.expr[at])?))],
            _ if With::of(plan).is_some() => vec![(1, key)],
            (LogicalPlan::Join(join), _) => sides_of(join, key),
            (LogicalPlan::Aggregate(it), _)
                if !is_search(plan) && (key.is_some() || prefers_keys(it)) =>
            {
                let keys = it
                    .group_expr
                    .iter()
                    .enumerate()
                    .filter(|(at, _)| key.is_none_or(|key| key == *at));
                keys.filter_map(|(_, expr)| Some((0, Some(column_of(expr)?)))).collect()
            }
            (LogicalPlan::Window(window), _) if !is_search(plan) => {
                let keys = partition_columns(window).into_iter();
                keys.filter(|&at| key.is_none_or(|key| key == at)).map(|at| (0, Some(at))).collect()
            }
            _ => return None,
        };
        let take = |(at, key): (usize, Option<usize>)| {
            let mut split = self.split_keeping(inputs[at], key)?;
            split.path.push(at);
            split.has_groups |= matches!(plan, LogicalPlan::Aggregate(_));
            if matches!(plan, LogicalPlan::Join(join) if join.on.is_empty()) {
                split.work = split.work.saturating_mul(self.rows_of(inputs[1 - at]).max(1));
            }
            Some(split)
        };
        ways.into_iter().rev().filter_map(take).max_by_key(|split| split.bytes)
    }
}

/// The number of `expr` among the columns of `plan`, if it is one.
fn number_in(plan: &LogicalPlan, expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => number_in(plan, &alias.expr),
        other => plan.schema().maybe_index_of_column(other.try_as_col()?),
    }
}

/// The sides whose rows each give their results alone, when they meet all of the other side.
fn sides_of(join: &Join, key: Option<usize>) -> Vec<(usize, Option<usize>)> {
    use JoinType::*;
    let sides: &[usize] = match join.join_type {
        Inner => &[0, 1],
        Left | LeftSemi | LeftAnti | LeftMark => &[0],
        Right | RightSemi | RightAnti | RightMark => &[1],
        Full => &[],
    };
    let Some(key) = key else { return sides.iter().map(|&side| (side, None)).collect() };
    let key = Expr::Column(join.schema.qualified_field(key).into());
    let mut equals = vec![&key];
    for (left, right) in join.on.iter().filter(|_| join.join_type == Inner) {
        equals.extend((*left == key).then_some(right).or((*right == key).then_some(left)));
    }
    let way = |&side: &usize| {
        let input = [&join.left, &join.right][side];
        Some((side, Some(equals.iter().find_map(|column| number_in(input, column))?)))
    };
    sides.iter().filter_map(way).collect()
}

/// The columns by which all of its functions are partitioned.
fn partition_columns(window: &Window) -> Vec<usize> {
    let own = |call: &Expr| match call.clone().unalias_nested().data {
        Expr::WindowFunction(call) => Vec::from_iter(
            call.params.partition_by.iter().filter_map(|it| number_in(&window.input, it)),
        ),
        _ => Vec::new(),
    };
    let common =
        |all: Vec<usize>, own: Vec<usize>| all.into_iter().filter(|it| own.contains(it)).collect();
    window.window_expr.iter().map(own).reduce(common).unwrap_or_default()
}

/// Whether `step` may pick the nearest rows. Splitting its queries would have each worker hold all items.
pub(super) fn is_search(step: &LogicalPlan) -> bool {
    let ranks = |call: &Expr| matches!(call, Expr::WindowFunction(it) if ["row_number", "rank", "dense_rank"].contains(&it.fun.name()));
    let picks = match step {
        LogicalPlan::Window(_) => any_expression(step, ranks),
        _ => Ranking::of(step, &[], &|expr| Some(expr.clone())).is_ok(),
    };
    picks && has_distance(step)
}

/// A product over a join has about as many groups in each shard of rows as in all of them. Split by
/// its keys, nothing is left to merge.
fn prefers_keys(aggregate: &Aggregate) -> bool {
    let is_product = |part: &Expr| {
        is_call_to::<ReduceTensors>(part)
            || matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Multiply, left, right }) if left.any_column_refs() && right.any_column_refs())
    };
    let has_join = aggregate.input.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))));
    !is_mergeable(aggregate)
        || has_join.unwrap_or(false)
            && aggregate.aggr_expr.iter().any(|it| any_part(it, is_product))
}
