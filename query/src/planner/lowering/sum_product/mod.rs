//! A sum of products over equi-joins, such as `sum(a.v * b.v * c.v)`, is a tensor contraction.
//!
//! Each set of keys that the joins make equal is a variable, and so is each other GROUP BY key.
//! The operator sums out the variables that the result lacks, one matrix product at a time.

mod compile;
mod factors;
mod joins;
mod nested;
mod pattern;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan, expr_vec_fmt};

pub(super) use self::joins::{Joined, is_inner};
pub(super) use self::pattern::recognise;
use super::node::{Slots, logical_node};
use crate::operators::sum_product::{Table, Total, Variable};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct SumProduct {
    /// One for each table.
    inputs: Vec<LogicalPlan>,
    tables: Vec<Table<Expr>>,
    group_keys: Vec<Variable>,
    /// Over the keys in `schema`.
    conditions: Vec<Expr>,
    totals: Vec<Total<Expr>>,
    schema: DFSchemaRef,
    /// The plan that it replaces, over stand-ins for its inputs.
    pub plain: LogicalPlan,
}

logical_node!(SumProduct);

impl SumProduct {
    fn children(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn slots(&mut self) -> Slots<'_> {
        let of_tables = self.tables.iter_mut().flat_map(|Table { filters, keys, .. }| {
            filters.iter_mut().chain(keys.iter_mut().map(|(_, key)| key))
        });
        let factors = self.totals.iter_mut().flat_map(|total| &mut total.factors);
        let exprs = of_tables.chain(factors.map(|it| &mut it.value)).chain(&mut self.conditions);
        (self.inputs.iter_mut().collect(), exprs.collect())
    }

    fn description(&self) -> String {
        let keys_of = |table: &Table<Expr>| {
            let keys = table.keys.iter().map(|(variable, key)| format!("k{variable}={key}"));
            format!("({})", Vec::from_iter(keys).join(", "))
        };
        let tables = Vec::from_iter(self.tables.iter().map(keys_of)).join(", ");
        let by = Vec::from_iter(self.group_keys.iter().map(|it| format!("k{it}"))).join(", ");
        let totals = self.schema.fields()[self.group_keys.len()..].iter().map(|it| it.name());
        let totals = expr_vec_fmt!(Vec::from_iter(totals));
        let mut text =
            format!("kernel=gemm, spmm or spgemm, tables=[{tables}], by=[{by}], totals=[{totals}]");
        if !self.conditions.is_empty() {
            text += &format!(", conditions=[{}]", expr_vec_fmt!(self.conditions));
        }
        text
    }
}
