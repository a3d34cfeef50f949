//! Lets the queries that a write builds read rows which the catalog lacks.

use std::sync::Arc;

use core_db::{Name, Table};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Ident, TableFactor};

use crate::exprs::syntax;
use crate::runtime::{Execution, Settings};
use crate::sources::StoredTable;

/// The item of a FROM by which queries of `state` read `rows`. Each `role` has one.
///
/// It is a call of a table function, and so can stand beside any table and is hidden by no CTE.
pub(super) fn show(
    state: &mut SessionState,
    role: &'static str,
    rows: Arc<dyn TableProvider>,
    alias: Ident,
) -> Result<TableFactor> {
    state.register_udtf(role, Arc::new(Shown(rows)));
    syntax::table_call(role, alias)
}

/// Adds `table` to the snapshot of `state`, under a name that SQL cannot spell.
pub(super) fn stage(state: &mut SessionState, role: &'static str, table: Table) -> StoredTable {
    let (execution, name) = (Execution::of(state.config_options()), Name::new([role]));
    let (mut snapshot, staged) = (execution.snapshot.clone(), StoredTable::new(&name, &table));
    snapshot.put_table(name, table);
    Settings::start(state, execution.over(snapshot));
    staged
}

#[derive(Debug)]
struct Shown(Arc<dyn TableProvider>);

impl TableFunctionImpl for Shown {
    fn call_with_args(&self, _: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        Ok(self.0.clone())
    }
}
