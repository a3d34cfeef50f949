//! INSERT and `append`.

use core_db::{Entry, NewRows, Table};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::{Result, plan_err};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast;

use crate::planner::{Names, bind, is_external_table};
use crate::sql::refuse_clauses;
use crate::statements::fit::Fit;
use crate::statements::load::{load_planned, plan_rows};
use crate::statements::target::Target;
use crate::statements::{KeptPlan, Outcome, WriteContext, columns, kept_plan, narrowing};
use crate::types::OrFail;

/// In a field's metadata, it says that nobody chose the precision, as for a Python list.
const OF_LITERALS: &str = "gemmdb.literals";

impl WriteContext<'_> {
    pub async fn insert(
        &mut self,
        with: Option<ast::With>,
        mut insert: ast::Insert,
    ) -> Result<Outcome> {
        let ast::TableObject::TableName(name) = &insert.table else {
            return plan_err!("INSERT needs the name of a table");
        };
        let name = self.state.table_name(name)?;
        if let (Some(with), Some(source)) = (with.clone(), &mut insert.source) {
            refuse_clauses("INSERT", &[(source.with.replace(with).is_some(), "two WITH clauses")])?;
        }
        if matches!(self.snapshot.get(&name), Some(Entry::View(view)) if is_external_table(view)) {
            return Outcome::written(self.insert_into_files(insert).await?);
        }
        refuse_clauses("INSERT", &[(insert.overwrite, "OVERWRITE")])?;

        let mut target = self.target(name)?;
        target.alias = insert.table_alias.take().map_or(target.alias, |it| it.alias);
        target.with = with;
        let names = insert.columns.iter().map(|column| self.state.column_name(column));
        let names = names.collect::<Result<Vec<_>>>()?;
        let given = match &insert.source {
            Some(_) => target.given_columns(&names)?,
            None if names.is_empty() => Vec::new(),
            None => return plan_err!("INSERT names columns but gives no values"),
        };
        let resolution = target.resolution(&insert, &given)?;
        let rows = target.rows_of(given, insert.source, self.kept_plan.take()).await?;
        match resolution {
            Some(resolution) => target.upsert(rows.into_table().or_fail()?, resolution).await?,
            None => target.insert(rows)?,
        }
        self.conclude(target, insert.returning).await
    }

    /// Adds `batches`, whose columns go by name, to a stored table.
    pub async fn append(
        &mut self,
        table: &str,
        batches: impl IntoIterator<Item = Result<RecordBatch>>,
    ) -> Result<usize> {
        let mut target = self.target(self.state.resolve(table.into()))?;
        let (table, mut rows) = (target.before.clone(), target.new_rows());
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
                    let fit = Fit::new(&target.state, table.columns(), targets).await?;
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
        target.insert(rows)?;
        self.count_and_publish(target).await
    }

    async fn insert_into_files(&self, insert: ast::Insert) -> Result<usize> {
        if self.is_in_transaction {
            return plan_err!(
                "an external table cannot be written in a transaction, which could not undo it"
            );
        }
        let needs_keys = insert.on.is_some() || insert.or.is_some() || insert.returning.is_some();
        refuse_clauses(
            "INSERT into an external table",
            &[(needs_keys, "ON CONFLICT or RETURNING")],
        )?;
        let plan = bind::plan_syntax(&self.state, insert.into()).await?;
        let counts = DataFrame::new(self.state.clone(), plan).collect().await?;
        let counts =
            counts.iter().filter_map(|batch| batch.column(0).as_primitive_opt::<UInt64Type>());
        Ok(counts.flatten().flatten().sum::<u64>() as usize)
    }
}

impl Target {
    /// The columns of a list of `names`. An empty one means all.
    pub(super) fn given_columns(&self, names: &[String]) -> Result<Vec<usize>> {
        match names {
            [] => Ok((0..self.table.columns().len()).collect()),
            _ => columns::positions(self.table.columns(), names),
        }
    }

    /// Which of `candidates` each column of a source fills: by its name if all `names` are theirs. Otherwise
    /// by position, if the source `has_order` and no name says that it belongs elsewhere.
    pub(super) fn columns_for(
        &self,
        names: &[String],
        candidates: Vec<usize>,
        has_order: bool,
    ) -> Result<Vec<usize>> {
        let declared = Vec::from_iter(names.iter().map(|name| as_declared(name, &self.table)));
        let named = |name: &String| {
            self.table.schema().index_of(name).ok().filter(|it| candidates.contains(it))
        };
        let Some(stranger) = declared.iter().find(|name| named(name).is_none()) else {
            return columns::positions(self.table.columns(), &declared);
        };
        let is_in_place = |(name, &at): (&String, &usize)| named(name).is_none_or(|own| own == at);
        if has_order
            && names.len() == candidates.len()
            && declared.iter().zip(&candidates).all(is_in_place)
        {
            return Ok(candidates);
        }
        plan_err!(
            "the source has a column {stranger:?}, which is none of the {} to fill in table {}; its {} columns match them neither by name nor by position",
            candidates.len(),
            self.name,
            names.len()
        )
    }

    /// The rows of `query`, which has values for the columns `given`. Without one, a row of defaults.
    pub(super) async fn rows_of(
        &self,
        given: Vec<usize>,
        query: Option<Box<ast::Query>>,
        kept: Option<KeptPlan>,
    ) -> Result<NewRows> {
        let fit = Fit::new(&self.state, self.table.columns(), given).await?;
        let Some(query) = query else {
            let mut rows = self.new_rows();
            return rows.push(&fit.default_rows(1)?).or_fail().map(|()| rows);
        };
        let bind = async |state: &mut _| plan_rows(state, &fit, query).await;
        load_planned(
            &self.store,
            &fit,
            kept_plan::start(kept, &self.name, &self.state, bind).await?,
        )
        .await
    }
}

/// `CREATE TABLE t (Price …)` has made a column `price`, which a batch's `Price` means too.
fn as_declared(name: &str, table: &Table) -> String {
    let has = |name: &str| table.schema().column_with_name(name).is_some();
    Some(name.to_lowercase()).filter(|folded| !has(name) && has(folded)).unwrap_or(name.into())
}
