//! A lowered node's fallback shares the node's inputs. Planning them again would double the work at each level of nesting.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::LogicalPlan;

use super::node::{Slots, logical_node};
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
            Some(index) => {
                Transformed::yes(extension(PlannedInput { index, schema: node.schema().clone() }))
            }
            None => Transformed::no(node),
        })
    };
    plan.clone().transform_down(replace).data()
}
