//! Neighbourhood aggregation: a GROUP BY over an equi-join becomes a sparse × dense product.
//!
//! The side of the join that holds the vectors is called the nodes, and the other the edges. Each
//! group is a row of a CSR matrix, and each joined row an entry whose column is its node.

mod cache;
mod compile;
mod layers;
mod pattern;
mod sides;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan, expr_vec_fmt};

pub(super) use self::layers::absorb;
use self::pattern::Term;
pub(super) use self::pattern::recognise;
use self::sides::Sides;
use super::node::{Slots, logical_node};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct NeighbourAggregate {
    sides: Sides,
    groups: Vec<Expr>,
    aggregates: Vec<Expr>,
    /// The columns of the groups and the aggregates.
    aggregated: DFSchemaRef,
    /// Over `aggregated`: each is one of its columns, perhaps put through layers.
    outputs: Vec<Expr>,
    schema: DFSchemaRef,
}

impl NeighbourAggregate {
    fn at(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    fn children(&self) -> Vec<&LogicalPlan> {
        vec![&self.sides.edges, &self.sides.nodes]
    }

    fn slots(&mut self) -> Slots<'_> {
        let Self { sides, groups, aggregates, outputs, .. } = self;
        let Sides { edges, nodes, edge_keys, node_keys, filters, .. } = sides;
        (
            vec![edges, nodes],
            [edge_keys, node_keys, filters, groups, aggregates, outputs]
                .into_iter()
                .flatten()
                .collect(),
        )
    }

    /// The expressions that decide the graph and its operands.
    fn definition(&self) -> impl Iterator<Item = &Expr> {
        let Sides { edge_keys, node_keys, filters, .. } = &self.sides;
        [edge_keys, node_keys, filters, &self.groups, &self.aggregates].into_iter().flatten()
    }

    /// The column of `aggregated` at `position`, if a kernel computes it.
    fn term(&self, position: usize) -> Option<Term<'_>> {
        let aggregate = self.aggregates.get(position.checked_sub(self.groups.len())?)?;
        Some(Term::of(aggregate, &self.sides, &self.sides.joined().ok()?)?.1)
    }

    fn description(&self) -> String {
        let Sides { edge_keys, node_keys, filters, keeps_unmatched, .. } = &self.sides;
        let keys: Vec<_> = edge_keys
            .iter()
            .zip(node_keys)
            .map(|(edge, node)| edge.clone().eq(node.clone()))
            .collect();
        let list = |exprs: &[Expr]| expr_vec_fmt!(exprs);
        let layers: Vec<_> =
            self.outputs.iter().filter(|output| output.try_as_col().is_none()).cloned().collect();
        format!(
            "kernel=spmm, {}join=[{}], group_by=[{}], aggregates=[{}]{}{}",
            if *keeps_unmatched { "outer_" } else { "" },
            list(&[&keys[..], filters].concat()),
            list(&self.groups),
            list(&self.aggregates),
            if layers.is_empty() { String::new() } else { format!(", then=[{}]", list(&layers)) },
            if self.fed_column().is_some() { ", chained to its input" } else { "" },
        )
    }
}

logical_node!(NeighbourAggregate);
