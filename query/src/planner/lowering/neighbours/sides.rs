//! Which input of a join is the nodes, and how to get the vectors' table to be that input alone.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, JoinConstraint, LogicalPlan};

use crate::planner::lowering::inspect::{below_column_choices, is_over};

/// An equi-join, told from the edges' side.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Sides {
    pub edges: LogicalPlan,
    pub nodes: LogicalPlan,
    pub edge_keys: Vec<Expr>,
    pub node_keys: Vec<Expr>,
    /// Further conditions on the joined rows.
    pub filters: Vec<Expr>,
    /// Whether an edge without a node is joined to NULLs.
    pub keeps_unmatched: bool,
}

impl Sides {
    /// `join` with the input that has the column `vectors` as the nodes, if a CSR can express it.
    pub fn new(join: &Join, vectors: &Column) -> Option<Self> {
        let (left_keys, right_keys) = join.on.iter().cloned().unzip();
        let (edges, nodes, edge_keys, node_keys, edges_kept) =
            match join.right.schema().has_column(vectors) {
                true => (&join.left, &join.right, left_keys, right_keys, JoinType::Left),
                false => (&join.right, &join.left, right_keys, left_keys, JoinType::Right),
            };
        let keeps_unmatched = join.join_type == edges_kept && join.filter.is_none();
        let is_expressible = (join.join_type == JoinType::Inner || keeps_unmatched)
            && join.null_equality == NullEquality::NullEqualsNothing
            && !join.on.is_empty();
        is_expressible.then(|| Self {
            edges: LogicalPlan::clone(edges),
            nodes: LogicalPlan::clone(nodes),
            edge_keys,
            node_keys,
            filters: join.filter.iter().cloned().collect(),
            keeps_unmatched,
        })
    }

    /// The columns of a joined row.
    pub fn joined(&self) -> Result<DFSchema> {
        self.edges.schema().join(self.nodes.schema())
    }

    pub fn nodes_are_a_join(&self) -> bool {
        matches!(below_column_choices(&self.nodes), LogicalPlan::Join(_))
    }

    /// Turns `(e ⋈ n) ⋈ other` into `(e ⋈ other) ⋈ n`, as deep as it goes, so that no join but
    /// this one carries the vectors.
    pub fn with_nodes_joined_last(&self, vectors: &Column) -> Option<Self> {
        let LogicalPlan::Join(inner) = below_column_choices(&self.nodes) else { return None };
        let inner = Self::new(inner, vectors)?;
        let inner = inner.with_nodes_joined_last(vectors).unwrap_or(inner);
        if self.keeps_unmatched || inner.keeps_unmatched {
            return None;
        }
        // A key of the nodes can be replaced by the key of the edges that it equals.
        let off_the_nodes =
            |key: &Expr| match inner.node_keys.iter().position(|node_key| node_key == key) {
                Some(position) => Some(inner.edge_keys[position].clone()),
                None => (is_over(key, &inner.edges) && cannot_fail(key, inner.edges.schema()))
                    .then(|| key.clone()),
            };
        let on = self
            .node_keys
            .iter()
            .zip(&self.edge_keys)
            .map(|(key, other)| Some((off_the_nodes(key)?, other.clone())));
        let edges = Join::try_new(
            Arc::new(inner.edges.clone()),
            Arc::new(self.edges.clone()),
            on.collect::<Option<_>>()?,
            None,
            JoinType::Inner,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        );
        Some(Self {
            edges: LogicalPlan::Join(edges.ok()?),
            filters: [&inner.filters[..], &self.filters].concat(),
            ..inner
        })
    }
}

/// A moved key is evaluated on rows that the plain plan would have dropped by then.
fn cannot_fail(key: &Expr, schema: &DFSchema) -> bool {
    match key {
        Expr::Column(_) => true,
        Expr::Cast(cast) => {
            let widens = cast.field.data_type() == &DataType::Int64
                && cast.expr.get_type(schema).is_ok_and(|from| from.is_signed_integer());
            widens && cannot_fail(&cast.expr, schema)
        }
        _ => false,
    }
}
