//! Exact search: the first k rows by distance, of one query or of each of many.
//!
//! The node takes the place of a window. A sort stays above it, to tell DataFusion of the order.

mod compile;
mod pattern;
mod ranking;

use compute_bridge::Order;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, expr_vec_fmt};

pub(super) use self::pattern::recognise;
use super::node::{Slots, logical_node};
use crate::functions::Distance;

/// The items or the queries. All its expressions are over `input`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Side {
    input: LogicalPlan,
    filters: Vec<Expr>,
    vector: Expr,
    /// A pair with equal keys is left out. The filters keep NULL keys away.
    key: Option<Expr>,
    outputs: Vec<Expr>,
}

/// Its columns are the outputs of the items, those of the queries, the distance, and any row number.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct NearestNeighbours {
    items: Side,
    queries: Side,
    function: Distance,
    order: Order,
    k: usize,
    /// Over the items.
    ties: Vec<SortExpr>,
    /// These are over its own columns.
    partition: Vec<Expr>,
    ranking: Vec<SortExpr>,
    schema: DFSchemaRef,
}

logical_node!(NearestNeighbours);

impl NearestNeighbours {
    fn children(&self) -> Vec<&LogicalPlan> {
        vec![&self.items.input, &self.queries.input]
    }

    fn slots(&mut self) -> Slots<'_> {
        let keys = self.ties.iter_mut().chain(&mut self.ranking).map(|key| &mut key.expr);
        let mut slots = (Vec::new(), Vec::from_iter(keys.chain(&mut self.partition)));
        for Side { input, filters, vector, key, outputs } in [&mut self.items, &mut self.queries] {
            slots.0.push(input);
            slots.1.extend(filters.iter_mut().chain([vector]).chain(key).chain(outputs));
        }
        slots
    }

    fn description(&self) -> String {
        let Self { items, function, order, k, ties, .. } = self;
        let direction = if order.descending { "largest" } else { "smallest" };
        let mut text =
            format!("kernel=topk, the {k} {direction} {} from {}", function.name, items.vector);
        if !items.filters.is_empty() {
            text += &format!(", filter=[{}]", expr_vec_fmt!(items.filters));
        }
        if let Some((item, query)) = items.key.as_ref().zip(self.queries.key.as_ref()) {
            text += &format!(", unless=[{item} = {query}]");
        }
        if !ties.is_empty() {
            text += &format!(", ties=[{}]", expr_vec_fmt!(ties));
        }
        text
    }
}
