//! Neighbourhood aggregation: a GROUP BY over an equi-join becomes a sparse × dense product.
//!
//! The side of the join that holds the vectors is called the nodes, and the other the edges. Each
//! group is a row of a CSR matrix, and each joined row an entry whose column is its node.

mod cache;
mod execute;
mod formula;
mod graph;
mod keys;
mod layers;
mod operands;
mod pattern;
mod pipeline;
mod recipe;
mod rowwise;
mod sides;

use std::cmp::Ordering;
use std::fmt;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore, expr_vec_fmt};

pub(crate) use self::cache::GraphCache;
pub(super) use self::layers::absorb;
use self::pattern::Term;
pub(super) use self::pattern::recognise;
use self::sides::Sides;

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

    /// The expressions that decide the graph and its operands.
    fn definition(&self) -> impl Iterator<Item = &Expr> {
        let Sides { edge_keys, node_keys, filters, .. } = &self.sides;
        [edge_keys, node_keys, filters, &self.groups, &self.aggregates].into_iter().flatten()
    }

    /// The column of `aggregated` at `position`, if a kernel computes it.
    fn term(&self, position: usize) -> Option<Term<'_>> {
        let aggregate = self.aggregates.get(position.checked_sub(self.groups.len())?)?;
        Some(Term::of(aggregate, &self.sides, &self.sides.joined_schema()?)?.1)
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

impl PartialOrd for NeighbourAggregate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for NeighbourAggregate {
    fn name(&self) -> &str {
        "NeighbourAggregate"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.sides.edges, &self.sides.nodes]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.definition().chain(&self.outputs).cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NeighbourAggregate: {}", self.description())
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let mut node = self.clone();
        let Sides { edges, nodes, edge_keys, node_keys, filters, .. } = &mut node.sides;
        [edges, nodes].into_iter().zip(inputs).for_each(|(slot, input)| *slot = input);
        let slots = [
            edge_keys,
            node_keys,
            filters,
            &mut node.groups,
            &mut node.aggregates,
            &mut node.outputs,
        ]
        .into_iter()
        .flatten();
        slots.zip(exprs).for_each(|(slot, expr)| *slot = expr);
        Ok(node)
    }
}
