//! A statement that writes, and the next snapshot that it builds.

use std::sync::Arc;

use core_db::{Entry, Name, Snapshot, Store, Table};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, SetExpr};

use super::{KeptPlan, Outcome};
use crate::indexes::lacks_parts;
use crate::planner::{Scope, check_free, is_reserved};
use crate::runtime::Engine;
use crate::types::OrFail;

/// Nobody sees `snapshot` until the statement has succeeded, so a failure needs no undoing.
pub(crate) struct WriteContext<'a> {
    pub engine: Arc<Engine>,
    pub store: Store,
    pub snapshot: &'a mut Snapshot,
    /// The database as it was before the statement, which is what its queries read.
    pub scope: Scope,
    pub state: SessionState,
    pub is_in_transaction: bool,
    pub kept_plan: Option<KeptPlan>,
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
                    matches!(
                        body,
                        SetExpr::Insert(_)
                            | SetExpr::Update(_)
                            | SetExpr::Delete(_)
                            | SetExpr::Merge(_)
                    )
                }
            },
            Insert(_) | Update(_) | Delete(_) | Truncate(_) | Merge(_) | AlterTable(_) => true,
            CreateTable(_)
            | CreateIndex(_)
            | CreateView(_)
            | CreateSchema { .. }
            | CreateDatabase { .. } => true,
            other => matches!(other, Drop { .. }),
        },
        _ => false,
    }
}

impl WriteContext<'_> {
    /// Runs `statement`, whose text is `source`.
    pub async fn run(&mut self, statement: Statement, source: &str) -> Result<Outcome> {
        let statement = match statement {
            Statement::Statement(statement) => *statement,
            Statement::CreateExternalTable(table) => {
                let flags = [table.if_not_exists, table.or_replace, false];
                return self.create_view(&table.name, source, flags).await.and(Outcome::nothing());
            }
            other => return plan_err!("{other} is not a write"),
        };
        let (with, statement) = without_common_tables(statement);
        match statement {
            ast::Statement::Insert(insert) => return Box::pin(self.insert(with, insert)).await,
            ast::Statement::Update(update) => return Box::pin(self.update(with, update)).await,
            ast::Statement::Delete(delete) => return Box::pin(self.delete(with, delete)).await,
            ast::Statement::Merge(merge) => return Box::pin(self.merge(with, merge)).await,
            ast::Statement::Truncate(truncate) => {
                return Outcome::written(self.truncate(truncate)?);
            }
            ast::Statement::AlterTable(alter) => Box::pin(self.alter_table(alter)).await,
            ast::Statement::CreateTable(table) => Box::pin(self.create_table(table)).await,
            ast::Statement::CreateIndex(index) => self.create_index(index),
            ast::Statement::Query(query) => Box::pin(self.select_into(query)).await,
            ast::Statement::CreateView(view) => {
                let flags = [view.if_not_exists, view.or_replace, view.temporary];
                self.create_view(&view.name, source, flags).await
            }
            other => self.create_namespace_or_drop(other),
        }
        .and(Outcome::nothing())
    }

    /// Rewrites every table that has deleted rows or small segments, but for those that a transaction is writing.
    pub fn compact(&mut self) -> Result<()> {
        if self.is_in_transaction {
            return plan_err!("CHECKPOINT cannot run in a transaction");
        }
        for (name, table) in self.snapshot.clone().tables() {
            if self.engine.writers.is_held_by_transaction(name) {
                continue;
            }
            let compacted = table.fully_compacted(&self.store_for(table)).or_fail()?;
            if let Some(table) =
                compacted.or_else(|| lacks_parts(table).then(|| Table::clone(table)))
            {
                self.put_indexed(name.clone(), table, &|_| 0)?;
            }
        }
        Ok(())
    }

    pub(super) fn store_for(&self, table: &Table) -> Store {
        if table.is_temporary { self.store.in_memory() } else { self.store.clone() }
    }

    /// What a new table or view called `name` would collide with. A temporary one only hides what is stored.
    pub(super) fn rival(&self, name: &Name, is_temporary: bool) -> Result<Option<&Entry>> {
        match self.snapshot.get(name) {
            Some(entry) if entry.is_temporary() && !is_temporary => {
                plan_err!(
                    "{name} is temporary, and would hide what is stored by that name; DROP it first"
                )
            }
            entry => Ok(entry.filter(|entry| entry.is_temporary() == is_temporary)),
        }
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

    pub(super) fn check_free_for(&self, name: &Name, is_temporary: bool) -> Result<()> {
        match self.rival(name, is_temporary)? {
            None if self.snapshot.get(name).is_some() => Ok(()),
            _ => self.check_free(name),
        }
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
            SetExpr::Insert(write)
            | SetExpr::Update(write)
            | SetExpr::Delete(write)
            | SetExpr::Merge(write) => (query.with, write),
            _ => (None, ast::Statement::Query(query)),
        },
        other => (None, other),
    }
}
