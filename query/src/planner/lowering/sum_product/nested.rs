//! A product in several steps, such as `(a · b) · c` with a CTE for `a · b`, is one sum of products.
//!
//! The inner sum then never becomes rows, and the operator picks the order of all the steps.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Expr;

use super::SumProduct;
use crate::operators::sum_product::{Factor, Function, Table, Total, Variable};
use crate::planner::lowering::flat::Flat;
use crate::planner::lowering::node::as_node;
use crate::planner::lowering::planned_input::{planned_input, with_inputs};

impl SumProduct {
    pub(super) fn with_inner_sums(self) -> Self {
        (0..self.inputs.len()).fold(self, |node, table| node.absorbing(table).unwrap_or(node))
    }

    /// With the tables of the sum that gives the rows of `table` in its place, if all totals are linear in that.
    /// The first takes its number, and the others come last.
    fn absorbing(&self, table: usize) -> Option<Self> {
        let flat = Flat::of(&self.inputs[table]).ok()?;
        let inner = as_node::<Self>(flat.base).filter(|it| it.conditions.is_empty())?;
        let column = |expr: &Expr| {
            inner.schema.maybe_index_of_column(flat.inline(expr.clone()).ok()?.try_as_col()?)
        };
        let key = |expr: &Expr| inner.group_keys.get(column(expr)?).copied();
        let own = &self.tables[table];
        if !flat.filters.is_empty() || own.keys.is_empty() {
            return None;
        }

        let shared = own.keys.iter().map(|(outer, expr)| Some((key(expr)?, *outer)));
        let renamed = self.renaming(inner, &shared.collect::<Option<Vec<_>>>()?)?;
        let not_null =
            |filter: &Expr| if let Expr::IsNotNull(it) = filter { key(it) } else { None };
        let not_null: Vec<_> = own.filters.iter().map(not_null).collect::<Option<_>>()?;
        let tables = inner.tables.iter().map(|it| {
            let known = it.keys.iter().filter(|(variable, _)| not_null.contains(variable));
            let known = known.map(|(_, key)| key.clone().is_not_null());
            let keys = it.keys.iter().map(|(variable, key)| (renamed[*variable], key.clone()));
            let mut keys = Vec::from_iter(keys);
            keys.sort_by_key(|(variable, _)| *variable);
            Table { filters: it.filters.iter().cloned().chain(known).collect(), keys, ..*it }
        });

        let number = |at: usize| if at == 0 { table } else { self.inputs.len() + at - 1 };
        let spliced = |total: &Total<Expr>| {
            let mut reads = total.factors.iter().enumerate().filter(|(_, it)| it.table == table);
            let (at, factor) = reads.next().filter(|(_, it)| !it.is_divisor)?;
            let sum = &inner.totals[column(&factor.value)?.checked_sub(inner.group_keys.len())?];
            let is_linear = [total, sum].iter().all(|it| it.function == Function::Sum);
            (is_linear && reads.next().is_none()).then(|| splice(total, at, sum, number))
        };
        let totals = self.totals.iter().map(spliced).collect::<Option<_>>()?;

        let renumbered = |at, schema: &_| Some(planned_input(number(at), schema));
        let inner_plain = with_inputs(&inner.plain, renumbered).ok()?;
        let rows = self.inputs[table].clone().transform_down(|node| match node == *flat.base {
            true => Ok(Transformed::complete(inner_plain.clone())),
            false => Ok(Transformed::no(node)),
        });
        let rows = rows.data().ok()?;
        Some(Self {
            inputs: in_place_of(&self.inputs, table, inner.inputs.iter().cloned()),
            tables: in_place_of(&self.tables, table, tables),
            totals,
            plain: with_inputs(&self.plain, |at, _| (at == table).then(|| rows.clone())).ok()?,
            ..self.clone()
        })
    }

    /// For each variable of `inner`, its number here. `shared` pairs those that have one already.
    fn renaming(&self, inner: &Self, shared: &[(Variable, Variable)]) -> Option<Vec<Variable>> {
        let count = |node: &Self| {
            node.tables.iter().flat_map(|it| &it.keys).map(|(variable, _)| variable + 1).max()
        };
        let mut unused = count(self)?..;
        let rename = |variable| match Vec::from_iter(shared.iter().filter(|it| it.0 == variable))[..]
        {
            [] => unused.next(),
            [&(_, outer)] => Some(outer),
            _ => None,
        };
        (0..count(inner)?).map(rename).collect()
    }
}

/// `total` with the factors of `sum` in place of its factor `at`. `number` renumbers their tables.
fn splice(
    total: &Total<Expr>,
    at: usize,
    sum: &Total<Expr>,
    number: impl Fn(usize) -> usize,
) -> Total<Expr> {
    let outer = total.factors.iter().map(|it| Factor { is_distributed: true, ..it.clone() });
    let inner = sum.factors.iter().map(|it| Factor { table: number(it.table), ..it.clone() });
    let mut factors = Vec::from_iter(outer);
    factors.splice(at..=at, inner);
    // The sum is a float, so no run of integers has it.
    let grown = |place: usize| if place > at { sum.factors.len() - 1 } else { 0 };
    let outer = total.limits.iter().map(|(run, most)| (run, grown(run.start), most));
    let runs = outer.chain(sum.limits.iter().map(|(run, most)| (run, at, most)));
    let limits = runs.map(|(run, by, most)| (run.start + by..run.end + by, *most)).collect();
    Total { function: total.function, factors, limits }
}

/// `all` with the first of `others` at `at`, and the rest of them after it.
fn in_place_of<T: Clone>(all: &[T], at: usize, mut others: impl Iterator<Item = T>) -> Vec<T> {
    let mut all = all.to_vec();
    all.splice(at..=at, others.next());
    all.extend(others);
    all
}
