//! An aggregation over grouping sets claims the order and the constants of its input, though it
//! gives one set after another, with NULL for the keys that a set lacks.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/physical-plan/src/aggregates/mod.rs>, `compute_properties`

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::{Fence, Plan};

pub(super) fn fence(operator: Plan) -> Result<Transformed<Plan>> {
    let pads_keys = |it: &AggregateExec| it.group_expr().groups().iter().flatten().any(|it| *it);
    let has_sets = |it: &AggregateExec| it.group_expr().groups().len() > 1 || pads_keys(it);
    Ok(match operator.downcast_ref().is_some_and(has_sets) {
        true => Transformed::yes(Fence::above(operator)),
        false => Transformed::no(operator),
    })
}
