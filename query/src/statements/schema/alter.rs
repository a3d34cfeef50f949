//! ALTER TABLE. It writes rows only for a column that is new or changes its type.

use std::ops::Range;
use std::sync::Arc;

use core_db::{Column, Entry, Name, Rule, Table};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{self, AlterColumnOperation, AlterTableOperation, Ident};

use super::constraints;
use crate::exprs::syntax;
use crate::planner::{Names, bind};
use crate::sources::POSITION_COLUMN;
use crate::statements::fit::Fit;
use crate::statements::load::load;
use crate::statements::stage::{show, stage};
use crate::statements::target::{TARGET, Target};
use crate::statements::{WriteContext, columns, stored_sql};
use crate::types::OrFail;

impl WriteContext<'_> {
    pub async fn alter_table(&mut self, alter: ast::AlterTable) -> Result<()> {
        let mut name = self.state.table_name(&alter.name)?;
        if alter.if_exists && self.snapshot.get(&name).is_none() {
            return Ok(());
        }
        for operation in alter.operations {
            if let AlterTableOperation::RenameTable { table_name } = &operation {
                let (ast::RenameTableNameKind::As(new) | ast::RenameTableNameKind::To(new)) =
                    table_name;
                name = self.rename(&name, new, self.table(&name)?)?;
            } else {
                let mut target = self.target(name.clone())?;
                target.alter(operation).await?;
                self.publish(target).await?;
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
        for name in table.indexes.iter().map(|it| &it.definition.name) {
            if let Some(other) = self.snapshot.table_with_index(&new.parent().child(name)) {
                return plan_err!("the table {other} has an index {name:?} already");
            }
        }
        self.snapshot.put(new.clone(), Entry::Table(table));
        Ok(new)
    }
}

impl Target {
    fn position(&self, name: &Ident) -> Result<usize> {
        columns::position(self.table.columns(), &self.state.identifier(name))
    }

    fn refuse_taken(&self, name: &Ident) -> Result<()> {
        match self.position(name) {
            Ok(_) => plan_err!("the table already has a column {:?}", self.state.identifier(name)),
            Err(_) => Ok(()),
        }
    }

    fn redefine(&mut self, position: usize, column: Column) -> Result<()> {
        self.table = self.table.with_definition(&self.store, position, column).or_fail()?;
        Ok(())
    }

    async fn alter(&mut self, operation: AlterTableOperation) -> Result<()> {
        use AlterTableOperation::*;
        match operation {
            AddColumn { if_not_exists, column_def, column_position: None, column_keyword: _ } => {
                match self.refuse_taken(&column_def.name) {
                    Err(_) if if_not_exists => Ok(()),
                    Err(taken) => Err(taken),
                    Ok(()) => self.add_column(column_def).await,
                }
            }
            DropColumn { column_names, if_exists, drop_behavior: None, has_column_keyword: _ } => {
                for name in &column_names {
                    match self.position(name) {
                        Ok(_) if self.table.columns().len() == 1 => {
                            return plan_err!("a table needs at least one column");
                        }
                        Ok(position) => {
                            self.table = self.table.without_column(&self.store, position)
                        }
                        Err(_) if if_exists => {}
                        Err(missing) => return Err(missing),
                    }
                }
                Ok(())
            }
            RenameColumn { old_column_name, new_column_name } => {
                let (position, new) =
                    (self.position(&old_column_name)?, self.state.identifier(&new_column_name));
                self.refuse_taken(&new_column_name)?;
                let mut column = self.table.columns()[position].clone();
                self.rename_in_checks(column.field.name(), &new)?;
                Arc::make_mut(&mut column.field).set_name(new);
                self.redefine(position, column)
            }
            AlterColumn { column_name, op } => {
                self.alter_column(self.position(&column_name)?, op).await
            }
            AddConstraint { constraint, not_valid: false } => self.add_constraint(constraint),
            DropConstraint { if_exists, name, drop_behavior: None } => {
                self.drop_constraint(&self.state.identifier(&name), if_exists)
            }
            other => plan_err!("ALTER TABLE … {other} is not supported"),
        }
    }

    async fn add_column(&mut self, mut definition: ast::ColumnDef) -> Result<()> {
        let constraints = constraints::take_from(&mut definition);
        let mut added = columns::declared(&self.state, vec![definition]).await?;
        self.count(&added[0])?;
        let fit = Fit::new(&self.state, &added, Vec::new()).await?;
        let values =
            |rows: Range<usize>| Ok(ArrayRef::clone(fit.default_rows(rows.len())?.column(0)));
        let column = (self.table.columns().len(), added.remove(0));
        self.table = self.table.with_column(&self.store, column, values).or_fail()?;
        constraints.into_iter().try_for_each(|it| self.add_constraint(it))
    }

    async fn alter_column(
        &mut self,
        position: usize,
        operation: AlterColumnOperation,
    ) -> Result<()> {
        let mut column = self.table.columns()[position].clone();
        match operation {
            AlterColumnOperation::SetNotNull => {
                Arc::make_mut(&mut column.field).set_nullable(false)
            }
            AlterColumnOperation::DropNotNull => {
                if self
                    .table
                    .keys()
                    .any(|key| key.rule == Rule::PrimaryKey && key.columns.contains(&position))
                {
                    return plan_err!(
                        "the column {:?} is part of the PRIMARY KEY",
                        column.field.name()
                    );
                }
                Arc::make_mut(&mut column.field).set_nullable(true);
            }
            AlterColumnOperation::DropDefault => (column.default, column.identity) = (None, None),
            AlterColumnOperation::SetDefault { value } => {
                column.default = Some(stored_sql::text_of("DEFAULT", value)?);
                columns::check_default(&self.state, &column).await?;
            }
            AlterColumnOperation::SetDataType { data_type, using, had_set: _ } => {
                return self.convert_column(position, data_type, using).await;
            }
            other => return plan_err!("ALTER COLUMN … {other} is not supported"),
        }
        self.redefine(position, column)
    }

    /// Naming the type is as good as a CAST to it, so a DOUBLE may become a FLOAT.
    async fn convert_column(
        &mut self,
        position: usize,
        data_type: ast::DataType,
        using: Option<ast::Expr>,
    ) -> Result<()> {
        let old = self.table.columns()[position].clone();
        if let Some(index) = self.table.indexes.iter().find(|it| it.definition.column == position) {
            return plan_err!(
                "the column {:?} has the index {:?}; DROP that first",
                old.field.name(),
                index.definition.name
            );
        }
        let name = syntax::quoted(old.field.name());
        let definition = ast::ColumnDef { name: name.clone(), data_type, options: Vec::new() };
        let Column { mut field, most_characters, .. } =
            columns::declared(&self.state, vec![definition]).await?.remove(0);
        Arc::make_mut(&mut field).set_nullable(old.field.is_nullable());
        let column = Column { field, most_characters, ..old };
        columns::check_default(&self.state, &column).await?;

        // An earlier operation of the statement may have changed the table.
        let mut state = self.state.clone();
        let rows = Arc::new(stage(&mut state, TARGET, self.table.clone()).with_positions());
        let from = vec![syntax::alone(show(&mut state, TARGET, rows, self.alias.clone())?)];
        let values = [
            using.unwrap_or(ast::Expr::Identifier(name)),
            ast::Expr::Identifier(syntax::quoted(POSITION_COLUMN)),
        ];
        let plan =
            bind::plan_syntax(&state, ast::Statement::Query(syntax::select(values, from, None)?))
                .await?;
        let fit = Fit::of_all(&state, &[column.clone(), columns::of_positions()]).await?;
        let converted = load(&self.store, state, &fit, plan).await?.into_table().or_fail()?;

        // A deleted row takes the first value, since its own may not convert.
        let (mut sources, mut source) = (vec![0; self.table.end()], 0..);
        for segment in converted.segments() {
            let positions = segment.chunks()[1].values().or_fail()?.as_primitive::<UInt64Type>();
            positions
                .values()
                .iter()
                .zip(&mut source)
                .for_each(|(&at, source)| sources[at as usize] = source);
        }
        let values = |rows: Range<usize>| {
            converted
                .values_at(0, &sources[rows])
                .map_err(|cause| ArrowError::ExternalError(cause.into()))
        };
        self.table = self.table.with_column(&self.store, (position, column), values).or_fail()?;
        Ok(())
    }
}
