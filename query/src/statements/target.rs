//! The table that a statement changes, and its next version as that takes shape.

use std::sync::Arc;

use core_db::{Column, Name, NewRows, Store, Table, row_bytes};
use datafusion::common::{Result, plan_err};
use datafusion::execution::{FunctionRegistry, SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::execute_stream;
use datafusion::sql::sqlparser::ast::{self, Ident};
use futures::TryStreamExt;

use super::identity::Counter;
use super::stage::{show, stage};
use super::{Outcome, WriteContext};
use crate::exprs::syntax;
use crate::planner::{Names, bind, plan_query};
use crate::runtime::{Engine, Execution};
use crate::sources::StoredTable;
use crate::sql::refuse_clauses;
use crate::types::OrFail;

pub(super) const TARGET: &str = "table to change";

/// Every row keeps its position until the table is [published](WriteContext::publish).
pub(super) struct Target {
    pub name: Name,
    /// What the statement calls it.
    pub alias: Ident,
    /// The statement's CTEs.
    pub with: Option<ast::With>,
    pub before: Arc<Table>,
    /// It still has the rows that are `deleted`.
    pub table: Table,
    /// Of the rows that have new values where they were. Others have moved to the end.
    updated: Vec<usize>,
    updated_columns: Vec<usize>,
    /// Those that have moved count too.
    updated_rows: usize,
    deleted: Vec<usize>,
    counters: Vec<(String, Counter)>,
    pub store: Store,
    pub state: SessionState,
    pub engine: Arc<Engine>,
}

impl WriteContext<'_> {
    /// The stored table called `name`.
    pub(super) fn target(&self, name: Name) -> Result<Target> {
        self.target_from(self.table(&name)?, name)
    }

    /// The stored table that `relation` names, in a statement with the CTEs `with`.
    pub(super) fn target_in(
        &self,
        relation: &ast::TableFactor,
        with: Option<ast::With>,
    ) -> Result<Target> {
        let ast::TableFactor::Table { name, alias, args: None, sample: None, .. } = relation else {
            return plan_err!("name one table to change, and join others with FROM or USING");
        };
        let renames_columns = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
        refuse_clauses("a change", &[(renames_columns, "column aliases")])?;
        let target = self.target(self.state.table_name(name)?)?;
        Ok(Target {
            alias: alias.as_ref().map_or(target.alias, |it| it.name.clone()),
            with,
            ..target
        })
    }

    pub(super) fn target_from(&self, before: Arc<Table>, name: Name) -> Result<Target> {
        let (with, updated, updated_columns, updated_rows, deleted, counters) = Default::default();
        let mut target = Target {
            alias: syntax::quoted(name.last()),
            table: Table::clone(&before),
            store: self.store_for(&before),
            state: self.state.clone(),
            engine: self.engine.clone(),
            before: before.clone(),
            name,
            with,
            updated,
            updated_columns,
            updated_rows,
            deleted,
            counters,
        };
        before.columns().iter().try_for_each(|column| target.count(column))?;
        Ok(target)
    }

    /// Puts the next version in the snapshot, if it keeps its constraints.
    pub(super) async fn publish(&mut self, mut target: Target) -> Result<()> {
        target.deleted.sort_unstable();
        let mut table = target.table.without_rows(&target.deleted);
        target.enforce(&table).await?;
        for (name, counter) in &target.counters {
            let (Ok(position), state) =
                (table.schema().index_of(name), Some(*counter.state.lock()))
            else {
                continue;
            };
            let column = table.columns()[position].clone();
            if column.identity.is_some() && column.identity != state {
                table = table
                    .with_definition(&target.store, position, Column { identity: state, ..column })
                    .or_fail()?;
            }
        }
        let (changed, updated) = (target.changed_rows(), target.updated_rows);
        let of_column = |column| {
            if target.updated_columns.contains(&column) {
                changed
            } else {
                changed.saturating_sub(updated)
            }
        };
        self.put_indexed(target.name.clone(), table.compacted(&target.store), &of_column)
    }

    /// Publishes a change of rows, unless there was none, and gives their number.
    pub(super) async fn count_and_publish(&mut self, target: Target) -> Result<usize> {
        let count = target.changed_rows();
        if count > 0 {
            self.publish(target).await?;
        }
        Ok(count)
    }

    /// Ends a change of rows. It gives `returning` of each, or else their number.
    pub(super) async fn conclude(
        &mut self,
        target: Target,
        returning: Option<Vec<ast::SelectItem>>,
    ) -> Result<Outcome> {
        let Some(items) = returning else {
            return Outcome::written(self.count_and_publish(target).await?);
        };
        let mut positions = [&target.updated[..], &target.deleted].concat();
        positions.sort_unstable();
        positions.extend(target.before.end()..target.table.end());
        let query = |from| {
            let mut query = syntax::select_items(items, vec![from], None)?;
            query.with.clone_from(&target.with);
            Ok(query)
        };
        // An error in the list must still undo the statement, so all rows are computed now.
        let mut rows = target
            .query((target.table.with_only_rows(&positions), target.alias.clone()), query)
            .await?;
        let (memory, mut batches) = (self.engine.memory.reserve("RETURNING", 0)?, Vec::new());
        while let Some(batch) = rows.try_next().await? {
            memory.try_grow(row_bytes(&batch))?;
            batches.push(batch);
        }
        self.count_and_publish(target).await?;
        Outcome::of_batches(rows.schema(), batches)
    }
}

impl Target {
    fn changed_rows(&self) -> usize {
        (self.updated.len() + self.deleted.len() + self.table.end())
            .saturating_sub(self.before.end())
    }

    pub fn execution(&self) -> Arc<Execution> {
        Execution::of(self.state.config_options())
    }

    /// Lets the statement number the rows of `column`, if it is an identity.
    pub fn count(&mut self, column: &Column) -> Result<()> {
        if let Some(counter) = Counter::of(column, &self.before, &self.engine) {
            self.state.register_udf(Arc::new(counter.clone().into()))?;
            self.counters.push((column.field.name().clone(), counter));
        }
        Ok(())
    }

    /// The item of a FROM for its rows as they were, with their positions.
    pub fn relation(&mut self) -> Result<ast::TableFactor> {
        let rows = StoredTable::new(&self.name, &self.before).with_positions();
        show(&mut self.state, TARGET, Arc::new(rows), self.alias.clone())
    }

    /// Runs the query that `build` makes of a FROM, in which `rows` go by `alias`.
    pub async fn query(
        &self,
        (rows, alias): (Table, Ident),
        build: impl FnOnce(ast::TableWithJoins) -> Result<Box<ast::Query>>,
    ) -> Result<SendableRecordBatchStream> {
        let mut state = self.state.clone();
        let rows = Arc::new(stage(&mut state, TARGET, rows));
        let query = build(syntax::alone(show(&mut state, TARGET, rows, alias)?))?;
        let plan = bind::plan_syntax(&state, ast::Statement::Query(query)).await?;
        execute_stream(plan_query(&mut state, &plan).await?, state.task_ctx())
    }

    pub fn new_rows(&self) -> NewRows {
        NewRows::new(&self.store, self.table.schema().clone())
    }

    pub fn insert(&mut self, rows: NewRows) -> Result<()> {
        self.table = self.table.with_rows(rows).or_fail()?;
        Ok(())
    }

    /// `values` has a value for each of `columns`, and then the position of the row.
    pub fn update(&mut self, columns: &[usize], values: NewRows) -> Result<()> {
        let values = values.into_table().or_fail()?;
        let (table, positions) =
            self.table.with_changes(&self.store, columns, &values).or_fail()?;
        let end = self.before.end();
        self.updated.extend(positions.into_iter().filter(|&position| position < end));
        self.updated_columns.extend(columns);
        self.updated_rows += values.rows();
        self.table = table;
        Ok(())
    }

    pub fn delete(&mut self, positions: Vec<usize>) {
        self.deleted.extend(positions);
    }
}
