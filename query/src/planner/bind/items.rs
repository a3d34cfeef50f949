//! The select list: its names and its wildcards.

use std::collections::HashMap;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::ilike;
use datafusion::common::{Column, ExprSchema, Result, TableReference, field_not_found, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, RenameSelectItem, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};

use super::Binder;
use super::scope::{Name, spelling_among};
use super::unnest::fields_or_itself;
use crate::exprs::build::{Build, column_of, named};

pub(crate) struct Item {
    pub expr: Expr,
    pub name: Column,
}

impl Item {
    pub fn of(expr: Expr) -> Self {
        let name = match &expr {
            Expr::OuterReferenceColumn(_, column) => Column::from_name(&column.name),
            other => column_of(other),
        };
        Self { expr: expr.unalias(), name }
    }

    fn called(mut self, name: String) -> Self {
        if self.name.name != name {
            self.name = Column::from_name(name);
        }
        self
    }
}

/// Results may repeat a name, which a schema allows only in different tables. So some are made up.
pub(super) fn tell_apart(names: &mut [Column]) {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for column in &*names {
        // `CAST(t.x AS INT)` is called "t.x", which prints just as the column does.
        let qualified = column.relation.as_ref().map(|_| column.flat_name());
        qualified
            .into_iter()
            .chain([column.name.clone()])
            .for_each(|name| *counts.entry(name).or_default() += 1);
    }
    for position in 0..names.len() {
        let (before, [column, ..]) = names.split_at_mut(position) else { continue };
        if counts[&column.name] > 1 && (column.relation.is_none() || before.contains(column)) {
            column.relation = Some(TableReference::bare(format!("__item_{position}")));
        }
    }
}

pub(super) fn project(
    plan: LogicalPlan,
    exprs: Vec<Expr>,
    mut names: Vec<Column>,
) -> Result<LogicalPlan> {
    tell_apart(&mut names);
    let name = |(expr, name): (Expr, &Column)| {
        if column_of(&expr) == *name { expr } else { named(expr, name) }
    };
    plan.project(exprs.into_iter().zip(&names).map(name).collect())
}

impl Binder<'_> {
    pub(super) fn items(&mut self, list: Vec<SelectItem>) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for item in list {
            let item = match item {
                SelectItem::UnnamedExpr(expr) => Item::of(self.expr(expr)?),
                SelectItem::ExprWithAlias { expr, alias } => {
                    let item = Item::of(self.expr(expr)?).called(self.name(&alias));
                    self.scope()?.earlier_items.push((item.name.name.clone(), item.expr.clone()));
                    item
                }
                SelectItem::Wildcard(options) => {
                    items.extend(self.wildcard(None, options)?);
                    continue;
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    let table = self.context.object_name_to_table_reference(table)?;
                    items.extend(self.wildcard(Some(table), options)?);
                    continue;
                }
                other => return plan_err!("{other} is not supported in a select list"),
            };
            items.extend(fields_or_itself(item, &self.scope()?.schema)?);
        }
        Ok(items)
    }

    fn wildcard(
        &mut self,
        table: Option<TableReference>,
        options: WildcardAdditionalOptions,
    ) -> Result<Vec<Item>> {
        let WildcardAdditionalOptions {
            wildcard_token: _,
            opt_ilike,
            opt_exclude,
            opt_except,
            opt_replace,
            opt_rename,
            opt_alias,
        } = options;
        if opt_alias.is_some() {
            return plan_err!("* cannot take an alias");
        }
        let mut items = self.all_columns(table.as_ref())?;
        if let Some(filter) = opt_ilike {
            let names =
                StringArray::from_iter_values(items.iter().map(|(name, _)| &name.column.name));
            let matches = ilike(&names, &StringArray::new_scalar(filter.pattern))?;
            let mut matches = matches.values().iter();
            items.retain(|_| matches.next() == Some(true));
        }

        let mut excluded = match opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        };
        if let Some(except) = opt_except {
            excluded.extend(
                [except.first_element]
                    .into_iter()
                    .chain(except.additional_elements)
                    .map(Into::into),
            );
        }
        for name in excluded {
            for position in self.positions(&items, name)?.into_iter().rev() {
                items.remove(position);
            }
        }
        for replacement in opt_replace.into_iter().flat_map(|replace| replace.items) {
            let expr = self.expr(replacement.expr)?.unalias();
            for position in self.positions(&items, replacement.column_name.into())? {
                let item = &mut items[position].1;
                (item.expr, item.name.relation) = (expr.clone(), None);
            }
        }
        let renamings = match opt_rename {
            Some(RenameSelectItem::Single(renaming)) => vec![renaming],
            Some(RenameSelectItem::Multiple(renamings)) => renamings,
            None => Vec::new(),
        };
        for ast::IdentWithAlias { ident, alias } in renamings {
            for position in self.positions(&items, ident.into())? {
                items[position].1.name = Column::from_name(self.name(&alias));
            }
        }
        match items.is_empty() {
            true => plan_err!("* stands for no column here"),
            false => Ok(items.into_iter().map(|(_, item)| item).collect()),
        }
    }

    /// `t.*` may name a table of an outer query.
    fn all_columns(&mut self, table: Option<&TableReference>) -> Result<Vec<(Name, Item)>> {
        let Some(table) = table else {
            let names = self.scope()?.names.iter().filter(|name| !name.needs_table);
            return Ok(names
                .map(|name| (name.clone(), Item::of(name.column.clone().into())))
                .collect());
        };
        for (distance, scope) in self.scopes.iter().rev().enumerate() {
            let item = |name: &Name| -> Result<_> {
                let (field, column) =
                    (scope.schema.field_from_column(&name.column)?, name.column.clone());
                let expr = match distance {
                    0 => Expr::Column(column),
                    _ => Expr::OuterReferenceColumn(field.clone(), column),
                };
                Ok((name.clone(), Item::of(expr)))
            };
            if scope.names.iter().any(|name| name.is_in(table)) {
                return scope.names.iter().filter(|name| name.is_in(table)).map(item).collect();
            }
        }
        plan_err!("there is no table {table} in FROM for {table}.*")
    }

    /// Where the columns called `written` stand in `items`. There must be one at least.
    fn positions(
        &mut self,
        items: &[(Name, Item)],
        mut written: ast::ObjectName,
    ) -> Result<Vec<usize>> {
        let Some(ast::ObjectNamePart::Identifier(last)) = written.0.pop() else {
            return plan_err!("a column's name is missing after *");
        };
        let table =
            (!written.0.is_empty()).then(|| self.context.object_name_to_table_reference(written));
        let table = table.transpose()?;
        // Here a name also matches as it is written, with no quotes.
        let other_case = spelling_among(items.iter().map(|(name, _)| &*name.column.name), &last);
        for wanted in [self.name(&last), last.value.clone()].into_iter().chain(other_case) {
            let is_it = |name: &Name| {
                name.column.name == wanted && table.iter().all(|table| name.is_in(table))
            };
            let found: Vec<_> =
                (0..items.len()).filter(|&position| is_it(&items[position].0)).collect();
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Err(field_not_found(table, &last.value, &self.scope()?.schema))
    }
}
