//! From a subquery to rows that refer to no outer row, and the conditions that pair them with one.

use crate::exprs::is_volatile;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Distinct, Expr, FetchType, LogicalPlan, SkipType};

use super::Unnester;
use super::domain::{Bound, Domain, Outer, may_fail};
use crate::exprs::build::{Build, as_exprs, named};

/// A subquery that is ready to be joined. No name of its columns is one of the outer query's.
pub(super) struct Flat {
    pub rows: LogicalPlan,
    /// The alias of `rows`.
    pub name: String,
    /// What the subquery gives.
    pub items: Vec<Expr>,
    /// The columns that `matches` reads.
    pub keys: Vec<Expr>,
    /// When a row belongs to an outer row.
    pub matches: Vec<Expr>,
}

/// What matters about the rows of a subquery.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Matters {
    Existence,
    Values,
    ValuesAndCount,
}

/// Takes off the top of `plan` what only computes `items`, or does not matter.
pub(super) fn peel(
    mut plan: &LogicalPlan,
    mut items: Vec<Expr>,
    matters: Matters,
) -> Result<(&LogicalPlan, Vec<Expr>)> {
    loop {
        let (input, exprs) = match plan {
            // An expression that is used twice must not be computed twice.
            LogicalPlan::Projection(it)
                if items.iter().all(|item| matches!(item, Expr::Column(_))) =>
            {
                (&it.input, it.expr.iter().map(|expr| expr.clone().unalias()).collect())
            }
            LogicalPlan::SubqueryAlias(it) => (&it.input, as_exprs(&it.input.columns())),
            LogicalPlan::Distinct(Distinct::All(input)) if matters != Matters::ValuesAndCount => {
                (input, as_exprs(&input.columns()))
            }
            LogicalPlan::Sort(it) if it.fetch.is_none() => {
                (&it.input, as_exprs(&it.input.columns()))
            }
            LogicalPlan::Limit(it)
                if matters == Matters::Existence
                    && matches!(
                        (it.get_skip_type()?, it.get_fetch_type()?),
                        (SkipType::Literal(0), FetchType::Literal(Some(1..)))
                    ) =>
            {
                (&it.input, Vec::new())
            }
            _ => return Ok((plan, items)),
        };
        let columns = plan.columns();
        items = items
            .into_iter()
            .map(|item| replace_columns(item, &columns, &exprs))
            .collect::<Result<_>>()?;
        plan = input;
    }
}

pub(super) fn replace_columns(expr: Expr, columns: &[Column], values: &[Expr]) -> Result<Expr> {
    let replace = |part: Expr| {
        let position =
            part.try_as_col().and_then(|column| columns.iter().position(|it| it == column));
        Ok(position.map_or(Transformed::no(part), |at| Transformed::yes(values[at].clone())))
    };
    expr.transform_up(replace).data()
}

impl Unnester<'_> {
    /// The rows of `subquery` for all rows of `outer`, and when one belongs to which.
    pub(super) fn for_all_rows(
        &mut self,
        outer: &mut Outer,
        subquery: LogicalPlan,
    ) -> Result<(Bound, Vec<Expr>)> {
        let mut domain = Domain::new(self, outer, &subquery)?;
        if domain.is_empty() {
            return Ok((domain.keyed(subquery, Vec::new()), Vec::new()));
        }
        let rows = domain.push(subquery)?;
        let matches = domain.matches(&rows.keys);
        Ok((rows, matches))
    }

    /// For EXISTS, IN, ANY and ALL, to which it does not matter how many rows match.
    pub(super) fn flatten(
        &mut self,
        outer: &mut Outer,
        subquery: &LogicalPlan,
        items: Vec<Expr>,
    ) -> Result<Flat> {
        let matters = if items.is_empty() { Matters::Existence } else { Matters::Values };
        let (body, mut items) = peel(subquery, items, matters)?;
        let named_items: Vec<_> =
            items.iter().map(|item| named(item.clone(), &self.fresh("item"))).collect();
        let whole =
            if items.is_empty() { body.clone() } else { body.clone().project(named_items)? };

        // A WHERE at the top is simply the join's condition.
        let domain = Domain::new(self, outer, &whole)?;
        if let LogicalPlan::Filter(filter) = body
            && !domain.occurs_in(&filter.input)
            && !items.iter().any(|item| domain.binds(item) || may_fail(item))
            && !is_volatile(&whole)
        {
            let (matches, plain): (Vec<_>, Vec<_>) = split_conjunction(&filter.predicate)
                .into_iter()
                .cloned()
                .partition(|it| domain.binds(it));
            let mut keys: Vec<_> =
                matches.iter().flat_map(|it| it.column_refs()).cloned().collect();
            keys.sort();
            keys.dedup();
            let rows = filter.input.as_ref().clone().filter(plain)?;
            let mut flat = self.flat(rows, items, &keys, matches)?;
            flat.matches =
                flat.matches.into_iter().map(|it| outer.bind(it)).collect::<Result<_>>()?;
            return Ok(flat);
        }
        if !items.is_empty() {
            items = as_exprs(&whole.columns());
        }
        let (rows, matches) = self.for_all_rows(outer, whole)?;
        self.flat(rows.plan, items, &rows.keys, matches)
    }

    /// Keeps `items` and `keys` of `rows`, under names of their own.
    pub(super) fn flat(
        &mut self,
        rows: LogicalPlan,
        items: Vec<Expr>,
        keys: &[Column],
        matches: Vec<Expr>,
    ) -> Result<Flat> {
        let (name, width) = (self.fresh("subquery").name, items.len());
        let mut exprs: Vec<_> = items.into_iter().chain(as_exprs(keys)).collect();
        if exprs.is_empty() {
            exprs.push(datafusion::logical_expr::lit(true));
        }
        let exprs = exprs.into_iter().map(|expr| named(expr, &self.fresh("value"))).collect();
        let rows = rows.project(exprs)?.alias(&name)?;
        let mut items = as_exprs(&rows.columns());
        let mut own_keys = items.split_off(width);
        own_keys.truncate(keys.len());
        let matches = matches
            .into_iter()
            .map(|it| replace_columns(it, keys, &own_keys))
            .collect::<Result<_>>()?;
        Ok(Flat { rows, name, items, keys: own_keys, matches })
    }
}
