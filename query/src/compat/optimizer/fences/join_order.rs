//! A join claims to be ordered by one side's keys and then by the other's, which is false where the
//! first has ties. An outer join also takes a constant column for constant after padding it with NULLs.
//!
//! <https://github.com/apache/datafusion/issues/25053>

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::replace_children_if_necessary;

use super::{Fence, Plan, has_equivalences, may_be_ordered};

pub(super) fn fence(operator: Plan) -> Result<Transformed<Plan>> {
    let is_padded = match join_type(&operator) {
        Some(JoinType::Inner) => [false, false],
        Some(JoinType::Left) => [false, true],
        Some(JoinType::Right) => [true, false],
        Some(JoinType::Full) => [true, true],
        _ => return Ok(Transformed::no(operator)),
    };
    let keeps_order = operator.maintains_input_order();
    let mut inputs = Vec::new();
    for (side, input) in operator.children().into_iter().enumerate() {
        let misleads = is_padded[side] && has_equivalences(input)
            || keeps_order[1 - side] && may_be_ordered(input)?;
        inputs.push(if misleads { Fence::above(input.clone()) } else { input.clone() });
    }
    replace_children_if_necessary(operator, inputs).map(Transformed::yes)
}

fn join_type(operator: &Plan) -> Option<JoinType> {
    (operator.downcast_ref().map(|join: &HashJoinExec| *join.join_type()))
        .or_else(|| operator.downcast_ref().map(|join: &NestedLoopJoinExec| *join.join_type()))
        .or_else(|| operator.downcast_ref().map(SortMergeJoinExec::join_type))
        .or_else(|| operator.downcast_ref().map(PiecewiseMergeJoinExec::join_type))
}
