//! One SELECT, clause by clause in the order of evaluation.

use std::mem::take;

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, SelectFlavor, SelectItem};

use super::Binder;
use super::expressions::{has_aggregate, has_window, refuse_windows};
use super::grouping::Sets;
use super::items::Item;
use super::ordering::Ordering;
use super::scope::{Alias, Relation};
use crate::exprs::build::Build;
use crate::sql::using_sample;

/// All of a SELECT but its FROM.
#[derive(Default)]
pub(super) struct Clauses {
    pub distinct: Option<ast::Distinct>,
    pub items: Vec<SelectItem>,
    pub filter: Option<ast::Expr>,
    pub group_by: Option<ast::GroupByExpr>,
    pub having: Option<ast::Expr>,
    pub qualify: Option<ast::Expr>,
    pub order_by: Option<ast::OrderBy>,
}

impl Clauses {
    pub fn all_columns() -> Self {
        Self { items: vec![SelectItem::Wildcard(Default::default())], ..Self::default() }
    }
}

impl Binder<'_> {
    pub(super) fn select(
        &mut self,
        select: Box<ast::Select>,
        order_by: Option<ast::OrderBy>,
    ) -> Result<LogicalPlan> {
        let mut source = self.source(select.from)?;
        if let Some(sample) = select.prewhere {
            source.plan = using_sample(sample, source.plan, self)?;
        }
        let clauses = Clauses {
            distinct: select.distinct,
            items: match select.flavor {
                SelectFlavor::FromFirstNoSelect => Clauses::all_columns().items,
                _ => select.projection,
            },
            filter: select.selection,
            group_by: Some(select.group_by),
            having: select.having,
            qualify: select.qualify,
            order_by,
        };
        self.select_from(source, clauses)
    }

    pub(super) fn select_from(
        &mut self,
        source: Relation,
        clauses: Clauses,
    ) -> Result<LogicalPlan> {
        self.within([source.scope()], |binder| binder.clauses(source.plan, clauses))
    }

    fn clauses(&mut self, source: LogicalPlan, clauses: Clauses) -> Result<LogicalPlan> {
        let mut items = self.items(clauses.items)?;
        let filter =
            clauses.filter.map(|condition| self.row_expr(condition, "WHERE")).transpose()?;
        let mut plan = source.filter(filter)?;

        self.offer_aliases(&items, false, |_| false)?;
        let sets =
            clauses.group_by.map(|keys| self.grouping_sets(keys, &items)).transpose()?.flatten();
        let is_grouped = sets.is_some() || items.iter().any(|item| has_aggregate(&item.expr));
        let is_key = |name: &str| {
            let mut keys = sets.iter().flatten().flatten();
            keys.any(|key| {
                key.column_refs().iter().any(|column| column.name.eq_ignore_ascii_case(name))
            })
        };
        let hides_column = |name: &str| is_grouped && !is_key(name);
        self.offer_aliases(&items, true, hides_column)?;
        let mut having = clauses.having.map(|condition| self.expr(condition)).transpose()?;
        having.iter().try_for_each(|condition| refuse_windows(condition, "HAVING"))?;
        let mut qualify = clauses.qualify.map(|condition| self.expr(condition)).transpose()?;
        if qualify
            .iter()
            .any(|it| !has_window(it) && !items.iter().any(|item| has_window(&item.expr)))
        {
            return plan_err!("QUALIFY needs a window function, in itself or in the select list");
        }
        self.offer_aliases(&items, false, hides_column)?;
        let mut ordering = self.ordering(clauses.distinct, clauses.order_by, &items)?;

        let lifted = take(&mut self.scope()?.lifted);
        let has_having = having.is_some();
        let mut exprs = late_exprs(&mut items, &mut ordering);
        exprs.extend(having.iter_mut().chain(&mut qualify));
        if is_grouped
            || has_having
            || !lifted.is_empty()
            || exprs.iter().any(|it| has_aggregate(it))
        {
            let sets: Sets = sets.unwrap_or_else(|| vec![Vec::new()]);
            plan = self.group(plan, sets, lifted, exprs)?.filter(having)?;
        }
        let mut exprs = late_exprs(&mut items, &mut ordering);
        exprs.extend(&mut qualify);
        plan = self.windows(plan, exprs)?.filter(qualify)?;
        plan = self.unnest(plan, late_exprs(&mut items, &mut ordering))?;
        self.project_and_sort(plan, items, ordering)
    }

    fn offer_aliases(
        &mut self,
        items: &[Item],
        is_copied: bool,
        hides_column: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let alias = |Item { expr, name }: &Item| Alias {
            name: name.name.clone(),
            expr: expr.clone(),
            is_written: Item::of(expr.clone()).name.name != name.name,
            hides_column: hides_column(&name.name),
            is_copied,
        };
        self.scope()?.aliases = items.iter().map(alias).collect();
        Ok(())
    }
}

/// The expressions that are computed last, from what grouping and windows give.
fn late_exprs<'a>(items: &'a mut [Item], ordering: &'a mut Ordering) -> Vec<&'a mut Expr> {
    items.iter_mut().map(|item| &mut item.expr).chain(ordering.exprs()).collect()
}
