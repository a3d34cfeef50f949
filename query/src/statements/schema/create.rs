//! CREATE TABLE, and SELECT … INTO.

use std::mem::take;
use std::sync::Arc;

use core_db::{Column, Entry, Table};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;

use super::constraints;
use crate::planner::{Names, bind};
use crate::sql::refuse_clauses;
use crate::statements::WriteContext;
use crate::statements::columns::{self, refuse_unusable_columns};
use crate::statements::fit::Fit;
use crate::statements::load::{load, plan_rows};
use crate::types::OrFail;

impl WriteContext<'_> {
    pub async fn create_table(&mut self, mut table: ast::CreateTable) -> Result<()> {
        let has_options = table.table_options != ast::CreateTableOptions::None;
        let clauses = [
            (has_options, "options"),
            (table.or_replace && table.if_not_exists, "both OR REPLACE and IF NOT EXISTS"),
        ];
        refuse_clauses("CREATE TABLE", &clauses)?;
        let (name, is_temporary) =
            (self.state.table_name(&table.name)?, take(&mut table.temporary));
        match self.rival(&name, is_temporary)? {
            Some(_) if table.if_not_exists => return Ok(()),
            Some(Entry::Table(_)) if table.or_replace => {}
            _ => self.check_free_for(&name, is_temporary)?,
        }
        let mut constraints =
            Vec::from_iter(table.columns.iter_mut().flat_map(constraints::take_from));
        constraints.append(&mut table.constraints);
        let mut declared = None;
        if !table.columns.is_empty() {
            // The rows are fitted to declared columns as by INSERT, not by DataFusion's casts.
            let columns = columns::declared(&self.state, take(&mut table.columns));
            declared = Some((columns.await?, table.query.take()));
        }
        let statement = ast::Statement::CreateTable(table);
        let command = match bind::plan_syntax(&self.state, statement).await? {
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(command)) => command,
            other => return internal_err!("CREATE TABLE was planned as {other}"),
        };

        let (columns, query) = match &mut declared {
            Some((columns, query)) => (take(columns), query.take()),
            None => (self.columns_of(&command.input)?, None),
        };
        let mut table = Table::new(columns).or_fail()?;
        table.is_temporary = is_temporary;
        let mut target = self.target_from(Arc::new(table), name)?;
        constraints.into_iter().try_for_each(|it| target.add_constraint(it))?;
        let mut state = target.state.clone();
        let fit = Fit::of_all(&state, target.table.columns()).await?;
        let rows = match query {
            Some(query) => Some(plan_rows(&mut state, &fit, query).await?),
            None => declared.is_none().then(|| Arc::unwrap_or_clone(command.input)),
        };
        if let Some(rows) = rows {
            target.insert(load(&target.store, state, &fit, rows).await?)?;
        }
        self.publish(target).await
    }

    pub async fn select_into(&mut self, mut query: Box<ast::Query>) -> Result<()> {
        let target = match &mut *query.body {
            ast::SetExpr::Select(select) => select.into.take(),
            _ => None,
        };
        let Some(target) = target else { return internal_err!("{query} has no INTO") };
        let table = CreateTableBuilder::new(target.name).temporary(target.temporary);
        self.create_table(table.query(Some(query)).build()).await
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
