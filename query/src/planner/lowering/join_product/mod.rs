//! `sum(a.v * b.v)` over an equi-join, grouped by keys of either side, is a matrix product.
//!
//! Each side is a matrix with an entry for each row: its group keys are the outer index, and its
//! join keys the inner one.

mod compile;
mod pattern;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan, expr_vec_fmt};

pub(super) use self::pattern::recognise;
use super::node::{Slots, logical_node};
use crate::operators::join_product::Output;

/// All its expressions are over `input`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Side {
    input: LogicalPlan,
    join_keys: Vec<Expr>,
    group_keys: Vec<Expr>,
    /// One for each sum.
    factors: Vec<Expr>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct JoinProduct {
    sides: [Side; 2],
    outputs: Vec<Output>,
    schema: DFSchemaRef,
    /// The plan that it replaces, over stand-ins for its inputs.
    pub plain: LogicalPlan,
}

logical_node!(JoinProduct);

impl JoinProduct {
    fn children(&self) -> Vec<&LogicalPlan> {
        self.sides.iter().map(|side| &side.input).collect()
    }

    fn slots(&mut self) -> Slots<'_> {
        let mut slots = Slots::default();
        for Side { input, join_keys, group_keys, factors } in &mut self.sides {
            slots.0.push(input);
            slots.1.extend([join_keys, group_keys, factors].into_iter().flatten());
        }
        slots
    }

    fn description(&self) -> String {
        let [a, b] =
            self.sides.each_ref().map(|Side { join_keys, group_keys, factors, .. }| {
                format!(
                    "{} by [{}] and [{}]",
                    expr_vec_fmt!(factors),
                    expr_vec_fmt!(group_keys),
                    expr_vec_fmt!(join_keys)
                )
            });
        format!("kernel=gemm, spmm or spgemm, of {a}, with {b}")
    }
}
