//! Declares PRIMARY KEY, UNIQUE and CHECK.

use std::sync::Arc;

use core_db::{Constraint, Rule};
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    self, ColumnOption, Ident, IndexColumn, NullsDistinctOption, TableConstraint,
};

use crate::exprs::syntax;
use crate::planner::Names;
use crate::sql::refuse_clauses;
use crate::statements::stored_sql::for_each_name;
use crate::statements::target::Target;
use crate::statements::{columns, stored_sql};
use crate::types::OrFail;

/// Moves the constraints out of a column's definition.
pub(super) fn take_from(definition: &mut ast::ColumnDef) -> Vec<TableConstraint> {
    let (mut taken, columns) = (Vec::new(), vec![IndexColumn::from(definition.name.clone())]);
    definition.options.retain(|ast::ColumnOptionDef { name, option }| {
        let (name, columns) = (name.clone(), columns.clone());
        taken.push(match option.clone() {
            ColumnOption::PrimaryKey(it) => {
                ast::PrimaryKeyConstraint { name, columns, ..it }.into()
            }
            ColumnOption::Unique(it) => ast::UniqueConstraint { name, columns, ..it }.into(),
            ColumnOption::Check(it) => ast::CheckConstraint { name, ..it }.into(),
            _ => return true,
        });
        false
    });
    taken
}

impl Target {
    /// Adds `declared`. The rows are checked against it when the table is published.
    pub(super) fn add_constraint(&mut self, declared: TableConstraint) -> Result<()> {
        let (name, rule, columns) = match declared {
            TableConstraint::PrimaryKey(it) => {
                let has_options = it.index_name.is_some()
                    || it.index_type.is_some()
                    || !it.index_options.is_empty();
                refuse_clauses(
                    "PRIMARY KEY",
                    &[
                        (has_options, "options for its index"),
                        (it.characteristics.is_some(), "DEFERRABLE or ENFORCED"),
                    ],
                )?;
                (it.name, Rule::PrimaryKey, self.key_columns(&it.columns)?)
            }
            TableConstraint::Unique(it) => {
                let has_options = it.index_type.is_some() || !it.index_options.is_empty();
                let clauses = [
                    (has_options, "options for its index"),
                    (it.characteristics.is_some(), "DEFERRABLE or ENFORCED"),
                    (it.nulls_distinct == NullsDistinctOption::NotDistinct, "NULLS NOT DISTINCT"),
                ];
                refuse_clauses("UNIQUE", &clauses)?;
                (it.name.or(it.index_name), Rule::Unique, self.key_columns(&it.columns)?)
            }
            TableConstraint::Check(mut it) => {
                refuse_clauses("CHECK", &[(it.enforced == Some(false), "NOT ENFORCED")])?;
                let columns = self.resolve_columns(&mut it.expr);
                (it.name, Rule::Check(stored_sql::text_of("CHECK", *it.expr)?), columns)
            }
            other => {
                return plan_err!(
                    "{other} is not supported; a table can have PRIMARY KEY, UNIQUE and CHECK"
                );
            }
        };
        if rule == Rule::PrimaryKey {
            if self.table.keys().any(|key| key.rule == Rule::PrimaryKey) {
                return plan_err!("table {} can have only one PRIMARY KEY", self.name);
            }
            for &position in &columns {
                let mut column = self.table.columns()[position].clone();
                Arc::make_mut(&mut column.field).set_nullable(false);
                self.table = self.table.with_definition(&self.store, position, column).or_fail()?;
            }
        }
        let name = match name.map(|name| self.state.identifier(&name)) {
            Some(name) if self.has_constraint(&name) => {
                return plan_err!("the table already has a constraint {name:?}");
            }
            Some(name) => name,
            None => self.name_for(&rule, &columns),
        };
        let all =
            self.table.constraints.iter().cloned().chain([Constraint { name, rule, columns }]);
        self.table.constraints = all.collect();
        Ok(())
    }

    pub(super) fn drop_constraint(&mut self, name: &str, if_exists: bool) -> Result<()> {
        let all = self.table.constraints.iter();
        if !if_exists && !self.has_constraint(name) {
            let known = Vec::from_iter(all.map(|it| format!("{:?}", it.name))).join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            return plan_err!("the table has no constraint {name:?}; it has {known}");
        }
        self.table.constraints = all.filter(|it| it.name != name).cloned().collect();
        Ok(())
    }

    /// Makes the checks follow a column to its `new` name.
    pub(super) fn rename_in_checks(&mut self, old: &str, new: &str) -> Result<()> {
        let renamed = |constraint: &Constraint| {
            let Rule::Check(text) = &constraint.rule else { return Ok(constraint.clone()) };
            let mut condition = stored_sql::parse(text)?;
            for_each_name(&mut condition, |parts| {
                if parts[0].value == old {
                    parts[0] = syntax::quoted(new);
                }
            });
            Ok(Constraint {
                rule: Rule::Check(stored_sql::text_of("CHECK", condition)?),
                ..constraint.clone()
            })
        };
        self.table.constraints =
            self.table.constraints.iter().map(renamed).collect::<Result<_>>()?;
        Ok(())
    }

    fn has_constraint(&self, name: &str) -> bool {
        self.table.constraints.iter().any(|it| it.name == name)
    }

    /// As PostgreSQL would name it.
    fn name_for(&self, rule: &Rule, columns: &[usize]) -> String {
        let (named, suffix) = match rule {
            Rule::PrimaryKey => (&[][..], "pkey"),
            Rule::Unique => (columns, "key"),
            Rule::Check(_) => (if columns.len() == 1 { columns } else { &[] }, "check"),
        };
        let names = named.iter().map(|&at| self.table.schema().field(at).name().as_str());
        let stem =
            Vec::from_iter([self.name.last()].into_iter().chain(names).chain([suffix])).join("_");
        let mut names =
            [stem.clone()].into_iter().chain((1..).map(|number| format!("{stem}{number}")));
        names.find(|name| !self.has_constraint(name)).unwrap_or_default()
    }

    fn key_columns(&self, parts: &[IndexColumn]) -> Result<Vec<usize>> {
        let name = |part: &IndexColumn| match &part.column.expr {
            ast::Expr::Identifier(name) if part.operator_class.is_none() => {
                Ok(self.state.identifier(name))
            }
            _ => plan_err!("a key is made of columns, and {part} is none"),
        };
        columns::positions(
            self.table.columns(),
            &parts.iter().map(name).collect::<Result<Vec<_>>>()?,
        )
    }

    /// The columns that `condition` reads. Their names become exact, and lose the table's.
    fn resolve_columns(&self, condition: &mut ast::Expr) -> Vec<usize> {
        let (schema, mut read) = (self.table.schema(), Vec::new());
        let position = |name: &Ident| {
            columns::position(self.table.columns(), &self.state.identifier(name)).ok()
        };
        for_each_name(condition, |parts| {
            let table = parts[..parts.len() - 1]
                .iter()
                .position(|it| self.state.identifier(it) == self.name.last());
            if let Some(at) = table.filter(|_| position(&parts[0]).is_none()) {
                parts.drain(..=at);
            }
            let Some(at) = position(&parts[0]) else { return };
            read.push(at);
            let name = schema.field(at).name();
            let is_plain = parts[0].quote_style.is_none() && *name == name.to_lowercase();
            parts[0] = if is_plain { Ident::new(name) } else { syntax::quoted(name) };
        });
        read.sort_unstable();
        read.dedup();
        read
    }
}
