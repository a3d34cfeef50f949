//! ALTER TABLE. Only adding a column writes rows, and only that column's.

use std::sync::Arc;

use core_db::{Entry, Name, Table};
use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{self, AlterColumnOperation, AlterTableOperation};

use super::fit::Fit;
use super::{WriteContext, columns, defaults};
use crate::planner::Names;
use crate::types::OrFail;

impl WriteContext<'_> {
    pub(super) async fn alter_table(&mut self, alter: ast::AlterTable) -> Result<()> {
        let mut name = self.state.table_name(&alter.name)?;
        if alter.if_exists && self.snapshot.get(&name).is_none() {
            return Ok(());
        }
        for operation in alter.operations {
            let table = self.table(&name)?;
            if let AlterTableOperation::RenameTable { table_name } = &operation {
                let (ast::RenameTableNameKind::As(new) | ast::RenameTableNameKind::To(new)) =
                    table_name;
                name = self.rename(&name, new, table)?;
            } else {
                let altered = self.altered(&table, operation).await?;
                self.snapshot.put_table(name.clone(), altered);
            }
        }
        Ok(())
    }

    /// A name without a schema keeps the table in its own.
    fn rename(&mut self, old: &Name, new: &ast::ObjectName, table: Arc<Table>) -> Result<Name> {
        let resolved = self.state.table_name(new)?;
        let new = if new.0.len() == 1 { old.parent().child(resolved.last()) } else { resolved };
        self.check_free(&new)?;
        self.snapshot.remove(old);
        self.snapshot.put(new.clone(), Entry::Table(table));
        Ok(new)
    }

    async fn altered(&self, table: &Table, operation: AlterTableOperation) -> Result<Table> {
        let position =
            |table: &Table, name| columns::position(table.columns(), &self.state.identifier(name));
        let refuse_taken = |name| match position(table, name) {
            Ok(_) => plan_err!("the table already has a column {:?}", self.state.identifier(name)),
            Err(_) => Ok(()),
        };
        match &operation {
            AlterTableOperation::AddColumn {
                if_not_exists,
                column_def,
                column_position: None,
                column_keyword: _,
            } => match refuse_taken(&column_def.name) {
                Err(_) if *if_not_exists => Ok(table.clone()),
                Err(taken) => Err(taken),
                Ok(()) => self.with_new_column(table, column_def).await,
            },
            AlterTableOperation::DropColumn {
                column_names,
                if_exists,
                drop_behavior: None,
                has_column_keyword: _,
            } => column_names.iter().try_fold(table.clone(), |table, name| {
                match position(&table, name) {
                    Ok(_) if table.columns().len() == 1 => {
                        plan_err!("a table needs at least one column")
                    }
                    Ok(position) => Ok(table.without_column(self.store, position)),
                    Err(_) if *if_exists => Ok(table),
                    Err(missing) => Err(missing),
                }
            }),
            AlterTableOperation::RenameColumn { old_column_name, new_column_name } => {
                let position = position(table, old_column_name)?;
                refuse_taken(new_column_name)?;
                let mut column = table.columns()[position].clone();
                Arc::make_mut(&mut column.field).set_name(self.state.identifier(new_column_name));
                table.with_definition(position, column).or_fail()
            }
            AlterTableOperation::AlterColumn { column_name, op } => {
                let position = position(table, column_name)?;
                let mut column = table.columns()[position].clone();
                match op {
                    AlterColumnOperation::SetNotNull => {
                        Arc::make_mut(&mut column.field).set_nullable(false)
                    }
                    AlterColumnOperation::DropNotNull => {
                        Arc::make_mut(&mut column.field).set_nullable(true)
                    }
                    AlterColumnOperation::DropDefault => column.default = None,
                    AlterColumnOperation::SetDefault { value } => {
                        column.default = Some(defaults::text_of(value.clone())?);
                        columns::check_default(&self.state, &column).await?;
                    }
                    _ => {
                        return plan_err!(
                            "ALTER COLUMN … {op} is not supported; use CREATE OR REPLACE TABLE … AS SELECT with a CAST"
                        );
                    }
                }
                table.with_definition(position, column).or_fail()
            }
            other => plan_err!("ALTER TABLE … {other} is not supported"),
        }
    }

    async fn with_new_column(&self, table: &Table, definition: &ast::ColumnDef) -> Result<Table> {
        let mut added = columns::declared(&self.state, vec![definition.clone()]).await?;
        let fit = Fit::new(&self.state, &added, Vec::new()).await?;
        let values = |rows| Ok(ArrayRef::clone(fit.default_rows(rows)?.column(0)));
        table.with_new_column(self.store, added.remove(0), values).or_fail()
    }
}
