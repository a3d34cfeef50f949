//! A statement that writes, and the next snapshot that it builds.

use std::sync::Arc;

use core_db::{Entry, Name, Snapshot, Store, Table};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, SetExpr};

use crate::planner::{Scope, check_free, is_reserved};

/// Nobody sees `snapshot` until the statement has succeeded, so a failure needs no undoing.
pub(crate) struct WriteContext<'a> {
    pub store: &'a Store,
    pub snapshot: &'a mut Snapshot,
    /// The database as it was before the statement, which is what its queries read.
    pub scope: Scope,
    pub state: SessionState,
    pub is_in_transaction: bool,
}

/// Whether `statement` is for [`WriteContext::run`].
pub(crate) fn is_write(statement: &Statement) -> bool {
    use ast::Statement::*;
    match statement {
        Statement::CreateExternalTable(_) => true,
        Statement::Statement(statement) => match &**statement {
            Query(query) => match &*query.body {
                SetExpr::Select(select) => select.into.is_some(),
                body => {
                    matches!(body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_))
                }
            },
            Insert(_) | Update(_) | Delete(_) | Truncate(_) | Merge(_) | AlterTable(_) => true,
            CreateTable(_) | CreateView(_) | CreateSchema { .. } | CreateDatabase { .. } => true,
            other => matches!(other, Drop { .. }),
        },
        _ => false,
    }
}

impl WriteContext<'_> {
    /// Runs `statement`, whose text is `source`. One that writes rows gives their number.
    pub async fn run(&mut self, statement: Statement, source: &str) -> Result<Option<usize>> {
        let statement = match statement {
            Statement::Statement(statement) => *statement,
            Statement::CreateExternalTable(table) => {
                let name = &table.name;
                let if_not_exists = table.if_not_exists;
                let or_replace = table.or_replace;
                return self
                    .create_view(name, source, if_not_exists, or_replace)
                    .await
                    .map(|()| None);
            }
            other => return plan_err!("{other} is not a write"),
        };
        let (with, statement) = without_common_tables(statement);
        match statement {
            ast::Statement::Insert(insert) => return self.insert(with, insert).await.map(Some),
            ast::Statement::Update(update) => return self.update(with, update).await.map(Some),
            ast::Statement::Delete(delete) => return self.delete(with, delete).await.map(Some),
            ast::Statement::Truncate(truncate) => return self.truncate(truncate).map(Some),
            ast::Statement::AlterTable(alter) => self.alter_table(alter).await,
            ast::Statement::CreateTable(table) => self.create_table(table).await,
            ast::Statement::Query(query) => self.select_into(query).await,
            ast::Statement::CreateView(view) => {
                self.create_view(&view.name, source, view.if_not_exists, view.or_replace).await
            }
            ast::Statement::Merge(_) => {
                plan_err!("MERGE is not supported; use UPDATE … FROM and INSERT in a transaction")
            }
            other => self.create_namespace_or_drop(other),
        }
        .map(|()| None)
    }

    /// The stored table called `name`.
    pub(super) fn table(&self, name: &Name) -> Result<Arc<Table>> {
        match self.snapshot.get(name) {
            Some(Entry::Table(table)) => Ok(table.clone()),
            Some(_) => plan_err!("{name} is a view or an external table, not a stored table"),
            None if is_reserved(name) => plan_err!("the system's tables cannot be changed"),
            None => self.refuse_registered(name).and(plan_err!("table {name} does not exist")),
        }
    }

    pub(super) fn check_free(&self, name: &Name) -> Result<()> {
        self.refuse_registered(name)?;
        check_free(self.snapshot, name)
    }

    pub(super) fn refuse_registered(&self, name: &Name) -> Result<()> {
        if self.scope.registered.contains_key(name) {
            return plan_err!("{name} is registered data, which SQL can only read");
        }
        Ok(())
    }
}

/// The parser takes `WITH … DELETE` for a query whose body is a statement.
fn without_common_tables(statement: ast::Statement) -> (Option<ast::With>, ast::Statement) {
    match statement {
        ast::Statement::Query(query) => match *query.body {
            SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) => {
                (query.with, write)
            }
            _ => (None, ast::Statement::Query(query)),
        },
        other => (None, other),
    }
}
