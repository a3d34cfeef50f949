//! A sort drops a key that is constant in each part of a union. With a LIMIT the parts share one
//! threshold on the keys that are left, and a row that ties on those is lost.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/topk/mod.rs>

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_plan::union::UnionExec;

use super::{Fence, Plan, has_equivalences};

pub(super) fn fence(operator: Plan) -> Result<Transformed<Plan>> {
    Ok(match operator.is::<UnionExec>() && has_equivalences(&operator) {
        true => Transformed::yes(Fence::above(operator)),
        false => Transformed::no(operator),
    })
}
