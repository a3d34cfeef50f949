//! What tells the kept graph of one aggregation from another's.

use datafusion::logical_expr::{Expr, LogicalPlan};

use super::NeighbourAggregate;
use super::layers::peel;
use crate::exprs::build::extension;
use crate::operators::{AttachedLineage, Lineage};

pub(super) fn lineage_of(node: &NeighbourAggregate) -> AttachedLineage {
    let plan = extension(NeighbourAggregate {
        outputs: Vec::new(),
        schema: node.aggregated.clone(),
        ..without_layers(node)
    });
    // A result that is fed on is not kept.
    Lineage::of(&[&plan], |part| {
        std::iter::successors(Some(&plan), |link| fed_by(link)).any(|link| link == part)
    })
}

/// Weights may change from run to run, and the same graphs still serve.
fn without_layers(node: &NeighbourAggregate) -> NeighbourAggregate {
    let mut bare = node.clone();
    for output in &mut bare.outputs {
        if let Some((position, _)) = peel(output, &node.aggregated) {
            *output = Expr::Column(node.aggregated.qualified_field(position).into());
        }
    }
    if let Some(inner) =
        NeighbourAggregate::at(&node.sides.nodes).filter(|_| node.fed_column().is_some())
    {
        bare.sides.nodes = extension(without_layers(inner));
    }
    bare
}

fn fed_by(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    NeighbourAggregate::at(plan)
        .filter(|node| node.fed_column().is_some())
        .map(|node| &node.sides.nodes)
}
