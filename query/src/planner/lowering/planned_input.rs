//! A lowered node's fallback shares the node's inputs. Planning them again would double the work at each level of nesting.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::LogicalPlan;

use super::node::{Slots, as_node, logical_node};
use crate::exprs::build::extension;

/// Stands for the physical plan of one input of a lowered node.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct PlannedInput {
    pub index: usize,
    schema: DFSchemaRef,
}

logical_node!(PlannedInput);

impl PlannedInput {
    fn children(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn slots(&mut self) -> Slots<'_> {
        Slots::default()
    }

    fn description(&self) -> String {
        self.index.to_string()
    }
}

/// `plan` with a [`PlannedInput`] in place of each of `inputs`.
pub(crate) fn over_inputs(plan: &LogicalPlan, inputs: &[&LogicalPlan]) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| {
        Ok(match inputs.iter().position(|&input| *input == node) {
            Some(index) => Transformed::yes(planned_input(index, node.schema())),
            None => Transformed::no(node),
        })
    };
    plan.clone().transform_down(replace).data()
}

/// `plan` with what `replace` gives for the index of each [`PlannedInput`], if anything.
pub(crate) fn with_inputs(
    plan: &LogicalPlan,
    replace: impl Fn(usize, &DFSchemaRef) -> Option<LogicalPlan>,
) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| {
        let replaced = as_node::<PlannedInput>(&node).and_then(|it| replace(it.index, &it.schema));
        Ok(replaced.map_or(Transformed::no(node), Transformed::yes))
    };
    plan.clone().transform_up(replace).data()
}

pub(crate) fn planned_input(index: usize, schema: &DFSchemaRef) -> LogicalPlan {
    extension(PlannedInput { index, schema: schema.clone() })
}
