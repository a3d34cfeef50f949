//! CREATE TABLE, and SELECT … INTO.

use std::sync::Arc;

use core_db::{Column, Table};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;

use super::WriteContext;
use super::columns::{self, refuse_unusable_columns};
use super::fit::Fit;
use super::load::{load, plan_rows};
use crate::planner::{Names, bind};
use crate::sql::refuse_clauses;
use crate::types::OrFail;

impl WriteContext<'_> {
    pub(super) async fn create_table(&mut self, mut table: ast::CreateTable) -> Result<()> {
        if let Some(constraint) = table.constraints.first() {
            return columns::refuse_constraint(constraint);
        }
        let has_options = table.table_options != ast::CreateTableOptions::None;
        let clauses = [
            (has_options, "options"),
            (table.or_replace && table.if_not_exists, "both OR REPLACE and IF NOT EXISTS"),
        ];
        refuse_clauses("CREATE TABLE", &clauses)?;
        if table.if_not_exists && self.snapshot.get(&self.state.table_name(&table.name)?).is_some()
        {
            return Ok(());
        }
        let mut declared = None;
        if !table.columns.is_empty() {
            // The rows are fitted to declared columns as by INSERT, not by DataFusion's casts.
            let columns = columns::declared(&self.state, std::mem::take(&mut table.columns));
            declared = Some((columns.await?, table.query.take()));
        }
        let statement = ast::Statement::CreateTable(table);
        let command = match bind::plan_syntax(&self.state, statement).await? {
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(command)) => command,
            other => return internal_err!("CREATE TABLE was planned as {other}"),
        };
        let name = self.state.resolve(command.name);
        if !(command.or_replace && self.snapshot.table(&name).is_some()) {
            self.check_free(&name)?;
        }

        let (columns, query) = match &mut declared {
            Some((columns, query)) => (std::mem::take(columns), query.take()),
            None => (self.columns_of(&command.input)?, None),
        };
        let mut state = self.state.clone();
        let fit = Fit::of_all(&self.state, &columns).await?;
        let rows = match query {
            Some(query) => Some(plan_rows(&mut state, &fit, query).await?),
            None => declared.is_none().then(|| Arc::unwrap_or_clone(command.input)),
        };
        let mut table = Table::new(columns).or_fail()?;
        if let Some(rows) = rows {
            table = table
                .with_rows(self.store, load(self.store, state, &fit, rows).await?)
                .or_fail()?;
        }
        self.snapshot.put_table(name, table);
        Ok(())
    }

    pub(super) async fn select_into(&mut self, mut query: Box<ast::Query>) -> Result<()> {
        let target = match &mut *query.body {
            ast::SetExpr::Select(select) => select.into.take(),
            _ => None,
        };
        let Some(target) = target else { return internal_err!("{query} has no INTO") };
        self.create_table(CreateTableBuilder::new(target.name).query(Some(query)).build()).await
    }

    /// Only a declaration makes a column NOT NULL, not the rows that a query happened to give.
    fn columns_of(&self, query: &LogicalPlan) -> Result<Vec<Column>> {
        // Type coercion can still change the columns of a UNION.
        let (analyzer, options) = (self.state.analyzer(), self.state.config_options());
        let analysed = analyzer.execute_and_check(query.clone(), options, |_, _| {})?;
        let fields = analysed.schema().fields();
        refuse_unusable_columns(fields)?;
        Ok(fields.iter().map(columns::unconstrained).collect())
    }
}
