//! The plan that takes over from programs that hold their rows whole. It streams, and spills.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::formula::is_tensor;
use super::maps::Wanted;
use super::node::Tensor;
use super::{Lowered, Lowering, Wish};
use crate::exprs::any_node;
use crate::exprs::build::{Build, extension, named};
use crate::planner::lowering::positions::by_position;

impl Lowering {
    /// Gives the node of `lowered` a plain plan for `outputs` over `original`, if it ends all references and
    /// others defer to it. Those may run out of memory, or meet vectors that no kernel takes.
    pub(super) fn with_fallback(
        &mut self,
        lowered: Lowered,
        original: &LogicalPlan,
        outputs: Vec<Wanted>,
    ) -> Result<Lowered> {
        let Some(node) = Tensor::at(&lowered.plan)
            .filter(|it| lowered.sources.is_empty() && it.has_deferred_input())
        else {
            return Ok(lowered);
        };
        let plain = original.clone().transform_up(|plan| match plan {
            LogicalPlan::Aggregate(_) => plan.map_children(|rows| self.fetching_late(rows)),
            other => Ok(Transformed::no(other)),
        });
        let exprs = outputs.into_iter().map(|it| named(it.expr, &it.name)).collect();
        let plain = Some(Arc::new(plain.data()?.project(exprs)?));
        Ok(extension(Tensor { plain, ..node.clone() }).into())
    }

    /// `rows`, with their stored vectors fetched after any join, whose table then holds keys alone.
    fn fetching_late(&mut self, rows: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let mut vectors = rows.columns();
        vectors.retain(|column| is_tensor(&Expr::Column(column.clone()), rows.schema()));
        let keys = Lowered::from(by_position(&rows, &vectors)?);
        if keys.sources.is_empty() || !any_node(&rows, |it| matches!(it, LogicalPlan::Join(_))) {
            return Ok(Transformed::no(rows));
        }
        let outputs = rows.columns().into_iter().map(|it| Wanted::column(it, Wish::Values));
        Ok(Transformed::yes(self.node(keys, &rows, outputs.collect())?.plan))
    }
}
