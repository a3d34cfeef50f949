//! Attention: an inner product for each edge, a softmax for each group, and the weighted sum of vectors.
//!
//! Edges are joined to both ends by row number, so no vector is copied for an edge.

mod compile;
mod pattern;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan, expr_vec_fmt};

pub(super) use self::pattern::recognise;
use super::node::{Slots, logical_node};

/// What the score calls the inner product.
const PRODUCT_COLUMN: &str = "inner product of the pair";

/// The table at one end of the edges.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct End {
    input: LogicalPlan,
    keys: Vec<Expr>,
    /// Over the edges.
    edge_keys: Vec<Expr>,
    /// The column that is multiplied with the other end's.
    vector: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Attention {
    edges: LogicalPlan,
    ends: [End; 2],
    /// The column of the second end that is summed.
    value: usize,
    /// These are over the columns of the edges, of both ends, and then the inner product.
    score: Expr,
    groups: Vec<Expr>,
    schema: DFSchemaRef,
    /// The plan that it replaces, over stand-ins for its inputs.
    pub plain: LogicalPlan,
}

logical_node!(Attention);

impl Attention {
    fn children(&self) -> Vec<&LogicalPlan> {
        vec![&self.edges, &self.ends[0].input, &self.ends[1].input]
    }

    fn slots(&mut self) -> Slots<'_> {
        let mut slots = (
            vec![&mut self.edges],
            Vec::from_iter(self.groups.iter_mut().chain([&mut self.score])),
        );
        for End { input, keys, edge_keys, .. } in &mut self.ends {
            slots.0.push(input);
            slots.1.extend(keys.iter_mut().chain(edge_keys));
        }
        slots
    }

    fn description(&self) -> String {
        format!(
            "kernel=sddmm and spmm, score=[{}], group_by=[{}]",
            self.score,
            expr_vec_fmt!(self.groups)
        )
    }
}
