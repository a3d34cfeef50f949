//! The end of a SELECT: its projection, DISTINCT and ORDER BY.

use std::sync::Arc;

use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::{Distinct, DistinctOn, Expr, LogicalPlan, Sort, SortExpr};
use datafusion::sql::planner::NullOrdering;
use datafusion::sql::sqlparser::ast::{self, OrderByKind, OrderByOptions};

use super::Binder;
use super::grouping::rebase;
use super::items::{self, Item, tell_apart};
use crate::exprs::build::{Build, as_exprs};
use crate::planner::subqueries::{outer_columns, subquery_of};

/// What rows are sorted or told apart by.
enum Key {
    /// An item of the select list, which another may equal and yet differ from, as `random()` does.
    Item(usize),
    Other(Expr),
}

#[derive(Default)]
pub(super) struct Ordering {
    is_distinct: bool,
    distinct_on: Vec<Key>,
    order_by: Vec<(Key, OrderByOptions)>,
}

impl Ordering {
    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let keys = self.distinct_on.iter_mut().chain(self.order_by.iter_mut().map(|(key, _)| key));
        keys.filter_map(|key| if let Key::Other(expr) = key { Some(expr) } else { None })
    }
}

/// The item that a bare number stands for, counted from 0.
pub(super) fn position(syntax: &ast::Expr, items: usize, clause: &str) -> Result<Option<usize>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = syntax
    else {
        return Ok(None);
    };
    match digits.parse::<usize>() {
        Ok(number) if (1..=items).contains(&number) => Ok(Some(number - 1)),
        _ => plan_err!(
            "{clause} {digits} is no position in the select list, which has {items} item(s)"
        ),
    }
}

impl Binder<'_> {
    pub(super) fn ordering(
        &mut self,
        distinct: Option<ast::Distinct>,
        order_by: Option<ast::OrderBy>,
        items: &[Item],
    ) -> Result<Ordering> {
        let mut ordering = Ordering::default();
        match distinct {
            None | Some(ast::Distinct::All) => {}
            Some(ast::Distinct::Distinct) => ordering.is_distinct = true,
            Some(ast::Distinct::On(keys)) => {
                let keys = keys.into_iter().map(|key| self.sort_key(key, items, "DISTINCT ON"));
                ordering.distinct_on = keys.collect::<Result<_>>()?;
            }
        }
        match order_by {
            None => {}
            Some(ast::OrderBy { interpolate: Some(_), .. }) => {
                return plan_err!("INTERPOLATE is not supported");
            }
            Some(ast::OrderBy { kind: OrderByKind::All(options), .. }) => ordering
                .order_by
                .extend((0..items.len()).map(|position| (Key::Item(position), options))),
            Some(ast::OrderBy { kind: OrderByKind::Expressions(keys), .. }) => {
                for ast::OrderByExpr { expr, options, with_fill } in keys {
                    if with_fill.is_some() {
                        return plan_err!("WITH FILL is not supported");
                    }
                    ordering.order_by.push((self.sort_key(expr, items, "ORDER BY")?, options));
                }
            }
        }
        Ok(ordering)
    }

    fn sort_key(&mut self, syntax: ast::Expr, items: &[Item], clause: &str) -> Result<Key> {
        if let Some(position) = position(&syntax, items.len(), clause)? {
            return Ok(Key::Item(position));
        }
        let name =
            if let ast::Expr::Identifier(name) = &syntax { Some(self.name(name)) } else { None };
        // Only as a key of its own does an alias always win over a column.
        let mut was_hiding = Vec::new();
        for alias in &mut self.scope()?.aliases {
            was_hiding.push(alias.hides_column);
            alias.hides_column |= name.is_some();
        }
        let expr = self.expr(syntax)?.unalias();
        self.scope()?
            .aliases
            .iter_mut()
            .zip(was_hiding)
            .for_each(|(it, was)| it.hides_column = was);
        let item = items
            .iter()
            .position(|item| Some(&item.name.name) == name.as_ref() && item.expr == expr);
        Ok(item.map_or(Key::Other(expr), Key::Item))
    }

    pub(super) fn project_and_sort(
        &mut self,
        plan: LogicalPlan,
        items: Vec<Item>,
        Ordering { is_distinct, distinct_on, order_by }: Ordering,
    ) -> Result<LogicalPlan> {
        let (exprs, mut shown): (Vec<_>, Vec<_>) =
            items.into_iter().map(|it| (it.expr, it.name)).unzip();
        tell_apart(&mut shown);
        let mut outputs: Vec<_> = exprs.into_iter().zip(shown.clone()).collect();

        let on = distinct_on.into_iter().map(|key| self.over_outputs(key, &mut outputs));
        let on = on.collect::<Result<Vec<_>>>()?;
        let nulls: NullOrdering = self.options().sql_parser.default_null_ordering.as_str().into();
        let mut keys = Vec::new();
        for (key, OrderByOptions { asc, nulls_first }) in order_by {
            let ascends = asc.unwrap_or(true);
            let nulls_first = nulls_first.unwrap_or_else(|| nulls.nulls_first(ascends));
            keys.push(self.over_outputs(key, &mut outputs)?.sort(ascends, nulls_first));
        }
        if let (true, Some((extra, _))) = (is_distinct, outputs.get(shown.len())) {
            return plan_err!("with SELECT DISTINCT, ORDER BY needs {extra} in the select list");
        }

        let (exprs, names) = outputs.into_iter().unzip();
        let mut plan = items::project(plan, exprs, names)?;
        if is_distinct {
            plan = plan.distinct();
        }
        if !on.is_empty() {
            let groups = on.iter().map(|key| key.clone().sort(true, false));
            let within = keys.iter().filter(|key| !on.contains(&key.expr)).cloned();
            let order: Option<Vec<SortExpr>> =
                (!keys.is_empty()).then(|| groups.chain(within).collect());
            // Rows that are distinct on the first keys need no later one.
            let covers =
                |end: &usize| on.iter().all(|it| keys[..*end].iter().any(|key| key.expr == *it));
            keys.truncate((1..keys.len()).find(covers).unwrap_or(keys.len()));
            let first = DistinctOn::try_new(on, as_exprs(&plan.columns()), order, Arc::new(plan))?;
            plan = LogicalPlan::Distinct(Distinct::On(first));
        }
        if !keys.is_empty() {
            plan = LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(plan), fetch: None });
        }
        plan.keep(&shown)
    }

    /// `key` in terms of `outputs`, to which the columns that it lacks are added.
    fn over_outputs(&mut self, key: Key, outputs: &mut Vec<(Expr, Column)>) -> Result<Expr> {
        let mut expr = match key {
            Key::Item(position) => return Ok(Expr::Column(outputs[position].1.clone())),
            Key::Other(expr) => expr,
        };
        let mut lacking = Vec::new();
        rebase(&mut expr.clone(), outputs, |part| {
            // A subquery needs the columns that it refers to, and `random()` must be drawn once.
            let is_opaque = Expr::is_volatile_node(part)
                || subquery_of(part).is_some_and(|it| !outer_columns(&it.subquery).is_empty());
            lacking.extend((is_opaque || matches!(part, Expr::Column(_))).then(|| part.clone()));
            Ok(())
        })?;
        for part in lacking {
            let name = match &part {
                _ if outputs.iter().any(|(known, _)| *known == part) => continue,
                Expr::Column(own) if outputs.iter().all(|(_, other)| other.name != own.name) => {
                    own.clone()
                }
                _ => Column::from_name(self.fresh("key")),
            };
            outputs.push((part, name));
        }
        rebase(&mut expr, outputs, |_| Ok(())).map(|()| expr)
    }
}
