//! GROUP BY and aggregates.

use std::collections::HashSet;
use std::mem::take;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, plan_err};
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr};

use super::Binder;
use super::expressions::{has_aggregate, has_window, refuse_windows};
use super::items::Item;
use super::ordering::position;
use super::subqueries::cells;
use crate::exprs::any_part;
use crate::exprs::build::{Build, column_of, holds, named};
use crate::planner::subqueries::{has_subquery, outer_columns, subquery_of};

/// Grouping sets. A plain GROUP BY is one.
pub(super) type Sets = Vec<Vec<Expr>>;

const MOST_SETS: usize = 4096;

impl Binder<'_> {
    /// `None` if nothing is grouped by.
    pub(super) fn grouping_sets(
        &mut self,
        clause: GroupByExpr,
        items: &[Item],
    ) -> Result<Option<Sets>> {
        let GroupByExpr::Expressions(elements, _) = clause else {
            let is_key = |expr: &&Expr| {
                !has_aggregate(expr)
                    && !has_window(expr)
                    && (expr.any_column_refs() || has_subquery(expr))
            };
            let keys: Vec<_> =
                items.iter().map(|item| &item.expr).filter(is_key).cloned().collect();
            return Ok(Some(vec![keys]));
        };
        if elements.is_empty() {
            return Ok(None);
        }
        let mut all = vec![Vec::new()];
        for element in elements {
            let sets = self.sets_of(element, items)?;
            if all.len() * sets.len() > MOST_SETS {
                return plan_err!("GROUP BY can have at most {MOST_SETS} grouping sets");
            }
            all = all.iter().flat_map(|a| sets.iter().map(move |b| [&a[..], b].concat())).collect();
        }
        Ok(Some(all))
    }

    fn sets_of(&mut self, element: ast::Expr, items: &[Item]) -> Result<Sets> {
        let mut bind = |groups: Vec<Vec<ast::Expr>>| -> Result<Sets> {
            let keys = |group: Vec<_>| group.into_iter().map(|key| self.key(key, items)).collect();
            groups.into_iter().map(keys).collect()
        };
        match element {
            ast::Expr::GroupingSets(sets) => bind(sets),
            ast::Expr::Rollup(groups) => {
                let groups = bind(groups)?;
                Ok((0..=groups.len()).rev().map(|length| groups[..length].concat()).collect())
            }
            ast::Expr::Cube(groups) if groups.len() > MOST_SETS.ilog2() as usize => {
                plan_err!("GROUP BY can have at most {MOST_SETS} grouping sets")
            }
            ast::Expr::Cube(groups) => {
                Ok(bind(groups)?.iter().fold(vec![Vec::new()], |sets, group| {
                    sets.into_iter().flat_map(|set| [[&set[..], group].concat(), set]).collect()
                }))
            }
            other => bind(vec![cells(other)]),
        }
    }

    fn key(&mut self, syntax: ast::Expr, items: &[Item]) -> Result<Expr> {
        let key = match position(&syntax, items.len(), "GROUP BY")? {
            Some(position) => items[position].expr.clone(),
            None => self.expr(syntax)?,
        };
        refuse_windows(&key, "GROUP BY")?;
        if has_aggregate(&key) {
            plan_err!("an aggregate cannot stand in GROUP BY")
        } else {
            Ok(key)
        }
    }

    /// Groups `plan`, and rewrites `exprs` to read the keys and aggregates from the result.
    pub(super) fn group(
        &mut self,
        mut plan: LogicalPlan,
        sets: Sets,
        lifted: Vec<Expr>,
        exprs: Vec<&mut Expr>,
    ) -> Result<LogicalPlan> {
        let source = plan.schema().clone();
        // DataFusion tells keys, aggregates and input columns apart by how they print.
        let mut taken: HashSet<_> = source.field_names().into_iter().collect();
        let (mut keys, mut computed): (Vec<(Expr, Expr)>, Vec<_>) = Default::default();
        for key in sets.iter().flatten() {
            if keys.iter().any(|(known, _)| known == key) {
                continue;
            }
            let is_simple = matches!(key, Expr::Column(_))
                || !has_subquery(key)
                    && !any_part(key, |part| {
                        matches!(part, Expr::Unnest(_) | Expr::OuterReferenceColumn(..))
                    })
                    && (sets.len() == 1 || key.any_column_refs())
                    && taken.insert(key.schema_name().to_string());
            let mut form = key.clone();
            if !is_simple {
                form = Expr::Column(Column::from_name(self.fresh("key")));
                computed.push(named(key.clone(), &column_of(&form)));
            }
            keys.push((key.clone(), form));
        }
        if !computed.is_empty() {
            plan = self.unnest(plan, &mut computed)?.extend(computed)?;
        }
        let form_of =
            |expr: &Expr| keys.iter().find(|(key, _)| key == expr).map(|(_, form)| form.clone());

        let mut results: Vec<_> =
            keys.iter().map(|(key, form)| (key.clone(), column_of(form))).collect();
        let mut aggregates = lifted;
        for call in find_aggregate_exprs(exprs.iter().map(|expr| &**expr)) {
            // `grouping(k)` must name the key as the plan does.
            let mut form = call.clone();
            if let Expr::AggregateFunction(form) = &mut form
                && form.func.name() == "grouping"
            {
                form.params
                    .args
                    .iter_mut()
                    .for_each(|key| *key = form_of(key).unwrap_or(take(key)));
            }
            if !taken.insert(form.schema_name().to_string()) {
                form = form.alias(self.fresh("aggregate"));
            }
            results.push((call, column_of(&form)));
            aggregates.push(form);
        }
        if keys.is_empty() && aggregates.is_empty() {
            aggregates.push(count_all());
        }

        let forms = |set: &Vec<Expr>| {
            keys.iter().filter(|(key, _)| set.contains(key)).map(|(_, form)| form.clone()).collect()
        };
        let group_by = match &sets[..] {
            [only] => forms(only),
            _ => {
                vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(forms).collect()))]
            }
        };
        let mut plan = plan.aggregate(group_by, aggregates)?;
        if sets.len() > 1 {
            // The analyser may drop this column, so nothing above may read it.
            let mut columns = plan.columns();
            columns.retain(|column| column.name != Aggregate::INTERNAL_GROUPING_ID);
            plan = plan.keep(&columns)?;
        }
        let ungrouped = |column: &Column| {
            plan_err!("the column {column} must appear in GROUP BY or be used in an aggregate")
        };
        for expr in exprs {
            rebase(expr, &results, |part| match (part, subquery_of(part)) {
                (Expr::Column(column), _) => ungrouped(column),
                (_, Some(subquery)) => outer_columns(&subquery.subquery)
                    .iter()
                    .find(|column| holds(&source, column) && !holds(plan.schema(), column))
                    .map_or(Ok(()), ungrouped),
                _ => Ok(()),
            })?;
        }
        Ok(plan)
    }
}

/// Puts a column for each largest part of `expr` that is among `results`, and checks the other parts.
pub(super) fn rebase(
    expr: &mut Expr,
    results: &[(Expr, Column)],
    mut check: impl FnMut(&Expr) -> Result<()>,
) -> Result<()> {
    // A constant within an expression is not the key that happens to equal it.
    let is_constant = matches!(expr, Expr::Literal(..));
    let replace = |part: Expr| match results.iter().find(|(result, _)| *result == part) {
        Some((_, column)) if is_constant || !matches!(part, Expr::Literal(..)) => {
            Ok(Transformed::new(Expr::Column(column.clone()), true, TreeNodeRecursion::Jump))
        }
        _ => check(&part).map(|()| Transformed::no(part)),
    };
    take(expr).transform_down(replace).map(|rebased| *expr = rebased.data)
}
