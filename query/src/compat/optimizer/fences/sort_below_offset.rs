//! DataFusion pushes a sort below an OFFSET, and so loses rows or skips the wrong ones.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-optimizer/src/ensure_requirements/enforce_sorting/sort_pushdown.rs>

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::limit::GlobalLimitExec;

use super::{Fence, Plan, sorts};

pub(super) fn fence(plan: Plan, is_below_sort: bool) -> Result<Transformed<Plan>> {
    let skips = plan.downcast_ref::<GlobalLimitExec>().is_some_and(|limit| limit.skip() > 0);
    let inputs_are_below_sort = is_below_sort || sorts(&plan);
    let plan = plan.map_children(|input| fence(input, inputs_are_below_sort))?;
    Ok(if skips && is_below_sort { Transformed::yes(Fence::above(plan.data)) } else { plan })
}
