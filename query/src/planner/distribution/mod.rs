//! Finds the parts of an optimised plan that the workers can share, and puts a [`Gather`] in place of each.
//!
//! Such a part is a *fragment*. A worker plans it like a query of its own, over a shard of one table.
//! So it finds its own kernels, and no kernel or operator knows of shards.

mod encoding;
mod fragment;
mod functions;
mod merge;
mod node;
mod ranking;
mod scans;
mod split;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, Sort};

pub(crate) use self::encoding::{Input, decode, input_name};
pub(super) use self::node::Gather;
pub(crate) use self::node::is_shared_setting;
use self::scans::Scans;
use self::split::Split;
use super::lowering::Remark;
use super::spool::With;
use crate::exprs::any_expression;
use crate::exprs::build::extension;
use crate::runtime::Settings;

pub(super) async fn distribute(plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
    let Some(least_bytes) = Settings::distributes_above(session.config_options()) else {
        return Ok(plan);
    };
    let mut distribution = Distribution {
        scans: Scans::of(&plan, session).await?,
        session,
        least_bytes,
        is_explained: matches!(plan, LogicalPlan::Explain(_)),
        obstacle: None,
    };
    let plan = distribution.within(plan, true)?.transform_data(|plan| {
        plan.transform_down_with_subqueries(|node| match node {
            LogicalPlan::Subquery(_) => node.map_children(|it| distribution.within(it, false)),
            other => Ok(Transformed::no(other)),
        })
    })?;
    if plan.transformed || !distribution.is_explained {
        return Ok(plan.data);
    }
    let reason =
        distribution.obstacle.unwrap_or("none of its steps is of a kind that workers share");
    let remark =
        |input| Ok(Transformed::yes(extension(Remark { input, name: "NotDistributed", reason })));
    plan.data.map_children(remark).data()
}

struct Distribution<'a> {
    session: &'a dyn Session,
    scans: Scans,
    /// Less work than reading this much is done sooner than a worker could be asked.
    least_bytes: usize,
    is_explained: bool,
    /// The first reason why a part has stayed.
    obstacle: Option<&'static str>,
}

impl Distribution<'_> {
    /// Rows that are not reduced are worth sending back only if they go to the user: if `plan` `is_result`.
    fn within(&mut self, plan: LogicalPlan, is_result: bool) -> Result<Transformed<LogicalPlan>> {
        if let Some(distributed) = self.ranked(&plan)? {
            return Ok(Transformed::yes(distributed));
        }
        let is_wanted = |split: &Split| split.has_groups || is_result && has_work(&plan);
        if let Some(split) = self.scans.split(&plan).filter(is_wanted)
            && let Some(gathered) = self.gathered(plan.clone(), split)?
        {
            return Ok(Transformed::yes(gathered));
        }
        let is_result = match &plan {
            LogicalPlan::Aggregate(aggregate) => match self.merged(aggregate)? {
                Some(merged) => return Ok(Transformed::yes(merged)),
                None => false,
            },
            LogicalPlan::Extension(_) if With::of(&plan).is_none() => {
                return Ok(self.stays(plan, "a table function runs on the coordinator"));
            }
            LogicalPlan::RecursiveQuery(_) => {
                return Ok(self.stays(plan, "a recursive query runs on the coordinator"));
            }
            LogicalPlan::Limit(_)
            | LogicalPlan::Sort(Sort { fetch: Some(_), .. })
            | LogicalPlan::Join(_)
            | LogicalPlan::Window(_) => false,
            _ => is_result,
        };
        let plan = plan.map_children(|input| self.within(input, is_result))?;
        if plan.transformed { plan.map_data(LogicalPlan::recompute_schema) } else { Ok(plan) }
    }

    fn stays(&mut self, plan: LogicalPlan, reason: &'static str) -> Transformed<LogicalPlan> {
        self.obstacle.get_or_insert(reason);
        Transformed::no(plan)
    }

    /// `None`, with the `reason` noted.
    fn refuse<T>(&mut self, reason: &'static str) -> Result<Option<T>> {
        self.obstacle.get_or_insert(reason);
        Ok(None)
    }
}

/// Whether `plan` does more than pick columns.
fn has_work(plan: &LogicalPlan) -> bool {
    let is_work = |node: &LogicalPlan| match node {
        LogicalPlan::Projection(_) => {
            any_expression(node, |it| matches!(it, Expr::ScalarFunction(_)))
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::TableScan(_) | LogicalPlan::Unnest(_) => false,
        _ => true,
    };
    plan.exists(|node| Ok(is_work(node))).unwrap_or(false)
}
