//! INSERT and `append`.

use core_db::{Entry, NewRows, Table};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::{Result, plan_err};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast;

use super::fit::Fit;
use super::load::{load, plan_rows};
use super::{WriteContext, columns, narrowing};
use crate::planner::{Names, bind, is_external_table};
use crate::sql::refuse_clauses;
use crate::types::OrFail;

/// In a field's metadata, it says that nobody chose the precision, as for a Python list.
const OF_LITERALS: &str = "gemmdb.literals";

impl WriteContext<'_> {
    pub(super) async fn insert(
        &mut self,
        with: Option<ast::With>,
        mut insert: ast::Insert,
    ) -> Result<usize> {
        let ast::TableObject::TableName(name) = &insert.table else {
            return plan_err!("INSERT needs the name of a table");
        };
        let name = self.state.table_name(name)?;
        if let (Some(with), Some(source)) = (with, &mut insert.source) {
            refuse_clauses("INSERT", &[(source.with.replace(with).is_some(), "two WITH clauses")])?;
        }
        if matches!(self.snapshot.get(&name), Some(Entry::View(view)) if is_external_table(view)) {
            return self.insert_into_files(insert).await;
        }
        refuse_clauses("INSERT", &[(insert.overwrite, "OVERWRITE")])?;

        let table = self.table(&name)?;
        let names = insert.columns.iter().map(|column| self.state.column_name(column));
        let names = names.collect::<Result<Vec<_>>>()?;
        let fit = if names.is_empty() && insert.source.is_some() {
            Fit::of_all(&self.state, table.columns()).await?
        } else {
            Fit::new(&self.state, table.columns(), columns::positions(table.columns(), &names)?)
                .await?
        };
        let rows = match insert.source {
            Some(query) => {
                let mut state = self.state.clone();
                let plan = plan_rows(&mut state, &fit, query).await?;
                load(self.store, state, &fit, plan).await?
            }
            None if !names.is_empty() => {
                return plan_err!("INSERT names columns but gives no values");
            }
            None => {
                let mut rows = NewRows::new(self.store, fit.schema.clone());
                rows.push(&fit.default_rows(1)?).or_fail()?;
                rows
            }
        };
        self.add_rows(name, rows)
    }

    /// Adds `batches`, whose columns go by name, to a stored table.
    pub async fn append(
        &mut self,
        table: &str,
        batches: impl IntoIterator<Item = Result<RecordBatch>>,
    ) -> Result<usize> {
        let name = self.state.resolve(table.into());
        let table = self.table(&name)?;
        let mut rows = NewRows::new(self.store, table.schema().clone());
        let mut known = None;
        for batch in batches {
            let batch = batch?;
            let fit = match known.take() {
                Some((schema, fit)) if schema == batch.schema() => fit,
                _ => {
                    let given = batch.schema_ref().fields();
                    let names: Vec<_> =
                        given.iter().map(|field| as_declared(field.name(), &table)).collect();
                    let targets = columns::positions(table.columns(), &names)?;
                    let fit = Fit::new(&self.state, table.columns(), targets).await?;
                    for (source, column) in given.iter().zip(fit.given()) {
                        let shown_as = narrowing::shown(source.name());
                        let was_chosen = || !source.metadata().contains_key(OF_LITERALS);
                        narrowing::check(source.data_type(), &column.field, shown_as, was_chosen)?;
                    }
                    fit
                }
            };
            rows.push(&fit.apply(&batch)?).or_fail()?;
            known = Some((batch.schema(), fit));
        }
        self.add_rows(name, rows)
    }

    fn add_rows(&mut self, name: core_db::Name, rows: NewRows) -> Result<usize> {
        let count = rows.count();
        if count > 0 {
            let table = self.table(&name)?.with_rows(self.store, rows).or_fail()?;
            self.snapshot.put_table(name, table);
        }
        Ok(count)
    }

    async fn insert_into_files(&self, insert: ast::Insert) -> Result<usize> {
        if self.is_in_transaction {
            return plan_err!(
                "an external table cannot be written in a transaction, which could not undo it"
            );
        }
        let plan = bind::plan_syntax(&self.state, insert.into()).await?;
        let counts = DataFrame::new(self.state.clone(), plan).collect().await?;
        let counts =
            counts.iter().filter_map(|batch| batch.column(0).as_primitive_opt::<UInt64Type>());
        Ok(counts.flatten().flatten().sum::<u64>() as usize)
    }
}

/// `CREATE TABLE t (Price …)` has made a column `price`, which a batch's `Price` means too.
fn as_declared(name: &str, table: &Table) -> String {
    let has = |name: &str| table.schema().column_with_name(name).is_some();
    Some(name.to_lowercase()).filter(|folded| !has(name) && has(folded)).unwrap_or(name.into())
}
