//! Rebuilds a sort, a window or an aggregate over the node, or leaves it to the node's numbering.

use std::sync::Arc;

use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Sort, Window, when};

use super::assemble::{Wanted, assemble};
use super::pairing::Pairing;
use super::pattern::lift;
use super::ranking::{Pick, Ranking};
use super::sums;
use crate::compat::values::canonical;
use crate::exprs::build::{Build, extension, named};
use crate::planner::lowering::Recognition::{self, Match};
use crate::planner::lowering::flat::Flat;

/// Some rows, and the filters and outputs over them that make the plan above the step.
type Rebuilt = Result<Recognition<(LogicalPlan, Vec<Expr>, Vec<Expr>)>>;

/// The sort stays, to tell DataFusion of the order. What was computed below it stays there too,
/// because DataFusion keeps no order through a projection that computes.
pub(super) fn sort(pairs: Pairing, wanted: Wanted, sort: &Sort, above: &Flat<'_>) -> Rebuilt {
    let is_read = |column: &Column| {
        above.filters.iter().chain(&above.columns).any(|it| it.column_refs().contains(column))
    };
    let (mut sorted, mut reads, mut computed) = (Flat::bare(above.base), Vec::new(), Vec::new());
    for (at, column) in sorted.columns.iter_mut().enumerate() {
        if column.try_as_col().is_some_and(is_read) {
            *column = lift(&pairs, [column.clone()])?.remove(0);
            reads.push(column.clone());
        }
        if column.try_as_col().is_none() {
            let name = Column::from_name(format!("sorted value {at}"));
            computed.push(named(std::mem::replace(column, name.clone().into()), &name));
        }
    }
    let inlined = |exprs: &[Expr]| -> Result<Vec<_>> {
        exprs.iter().map(|it| sorted.inline(it.clone())).collect()
    };
    let expr = sort.expr.iter().zip(&wanted.step).map(|(key, it)| key.with_expr(it.clone()));
    let expr = expr.collect();
    assemble(pairs, Wanted { reads, is_numbered: true, ..wanted })?.try_map(|(node, _)| {
        let input = Arc::new(if computed.is_empty() { node } else { node.extend(computed)? });
        let rows = LogicalPlan::Sort(Sort { expr, input, fetch: sort.fetch });
        Ok((rows, inlined(&above.filters)?, inlined(&above.columns)?))
    })
}

pub(super) fn window(pairs: Pairing, wanted: Wanted, above: &Flat<'_>) -> Rebuilt {
    let (filters, outputs) =
        (lift(&pairs, above.filters.clone())?, lift(&pairs, above.columns.clone())?);
    let added = above.base.columns().split_off(above.base.inputs()[0].schema().fields().len());
    let (calls, ranking) = (renamed(wanted.step.clone(), &added), wanted.ranking());
    let (reads, last) = ([&filters[..], &outputs].concat(), added.last().cloned());
    let wanted = Wanted { reads, last, is_numbered: true, ..wanted };
    assemble(pairs, wanted)?.try_map(|(node, is_ranked)| {
        Ok(match ranking.filter(|_| is_ranked) {
            Some(ranking) => (node, ranking.not_implied(filters, &added[0]), outputs),
            None => {
                (LogicalPlan::Window(Window::try_new(calls, Arc::new(node))?), filters, outputs)
            }
        })
    })
}

/// If all its calls pick from one row of each group, the node gives just those rows, and no aggregate is needed.
pub(super) fn aggregate(
    pairs: Pairing,
    wanted: Wanted,
    aggregate: &Aggregate,
    above: &Flat<'_>,
) -> Rebuilt {
    let (names, mut keys) = (aggregate.schema.columns(), wanted.step.clone());
    let calls = keys.split_off(aggregate.group_expr.len());
    let picks = wanted.ranking().filter(|it| !keys.is_empty() && it.is_one_row());
    let sums = sums::recognise(&pairs, aggregate, &wanted.step);
    let searched = assemble(pairs, Wanted { is_numbered: picks.is_some(), ..wanted })?;
    let searched = searched.try_map(|(node, is_ranked)| match picks.filter(|_| is_ranked) {
        Some(ranking) => {
            let values = picked_values(keys, &ranking, &node)?;
            node.project(renamed(values, &names))
        }
        None => {
            let calls = renamed(calls, &names[keys.len()..]);
            node.aggregate(renamed(keys, &names), calls)
        }
    })?;
    let rows = match (sums, searched) {
        (Some(sums), Match(plain)) => Match(extension(sums.with_fallback(plain))),
        (Some(sums), _) => Match(extension(sums)),
        (None, searched) => searched,
    };
    Ok(rows.map(|rows| (rows, above.filters.clone(), above.columns.clone())))
}

/// What the keys and the calls of an aggregate give, over the first row of each group.
fn picked_values(keys: Vec<Expr>, ranking: &Ranking, rows: &LogicalPlan) -> Result<Vec<Expr>> {
    let compared = |value: Expr| Ok(canonical(value, rows.schema())?.data);
    let call = |(value, pick): &(Expr, Pick)| match pick {
        Pick::Key => compared(value.clone()),
        Pick::Value | Pick::Values => {
            when(ranking.order[0].expr.clone().is_not_null(), value.clone()).end()
        }
        Pick::Any => Ok(value.clone()),
    };
    keys.into_iter().map(compared).chain(ranking.picked.iter().map(call)).collect()
}

fn renamed(exprs: Vec<Expr>, names: &[Column]) -> Vec<Expr> {
    exprs.into_iter().zip(names).map(|(expr, name)| named(expr, name)).collect()
}
