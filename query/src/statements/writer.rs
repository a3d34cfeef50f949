//! Fits rows to a table's columns, or refuses them.

use std::sync::Arc;

use core_db::{NewRows, TableName};
use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::{
    DFSchema, DataFusionError, Result, exec_datafusion_err, exec_err, plan_datafusion_err, plan_err,
};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{ExprSchemable, LogicalPlan};
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;

use super::narrowing;
use crate::engine::{Engine, OrFail};
use crate::functions::{CheckedCast, as_call};
use crate::tensor::convert;

/// Collects rows for a table. Columns that are not given are NULL.
pub(super) struct Writer {
    pub rows: NewRows,
    /// The table's column for each given one.
    targets: Vec<usize>,
}

impl Writer {
    /// A writer that expects all of the table's columns, in order.
    pub fn new(schema: SchemaRef) -> Self {
        Self { targets: (0..schema.fields().len()).collect(), rows: NewRows::new(schema) }
    }

    pub fn expect_columns(&mut self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let schema = self.rows.schema();
        let known = || {
            schema
                .fields()
                .iter()
                .map(|field| format!("{:?}", field.name()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        self.targets.clear();
        for name in names {
            let position = schema.index_of(&name).map_err(|_| {
                plan_datafusion_err!("the table has no column {name:?}; it has {}", known())
            })?;
            if self.targets.contains(&position) {
                return plan_err!("the column {name:?} is given twice");
            }
            self.targets.push(position);
        }
        Ok(())
    }

    pub fn write_by_name(&mut self, batch: &RecordBatch) -> Result<()> {
        let given = batch.schema_ref().fields();
        self.expect_columns(given.iter().map(|field| field.name().clone()))?;
        for (source, column) in given.iter().zip(self.columns()) {
            narrowing::check(source.data_type(), column, source.name(), || true)?;
        }
        self.write(batch)
    }

    fn columns(&self) -> impl Iterator<Item = &Field> {
        self.targets.iter().map(|&position| self.rows.schema().field(position))
    }

    pub async fn write_query(
        &mut self,
        mut state: SessionState,
        mut query: Box<ast::Query>,
    ) -> Result<()> {
        let is_values = matches!(*query.body, ast::SetExpr::Values(_));
        if let ast::SetExpr::Values(values) = query.body.as_mut() {
            self.convert_each_cell(&mut state, values)?;
        }
        let plan = state
            .statement_to_plan(Statement::Statement(Box::new(ast::Statement::Query(query))))
            .await?;
        self.check_width(plan.schema().fields().len())?;
        if self.columns().any(narrowing::is_narrow) {
            self.check_narrowing(&narrowing::with_final_types(&state, plan.clone())?, is_values)?;
        }
        self.write_plan(state, plan).await
    }

    pub async fn write_plan(&mut self, state: SessionState, plan: LogicalPlan) -> Result<()> {
        let mut batches = DataFrame::new(state, plan).execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            self.write(&batch)?;
        }
        Ok(())
    }

    /// Sends each cell straight to its column's type. Left alone, VALUES would first find one type
    /// for all of a column's cells, which may not exist or may round some of them.
    fn convert_each_cell(&self, state: &mut SessionState, values: &mut ast::Values) -> Result<()> {
        let name_of = |position: usize| format!("store in column {}", position + 1);
        for (position, column) in self.columns().enumerate() {
            state.register_udf(Arc::new(
                CheckedCast::new(column.data_type().clone(), false).named(name_of(position)).into(),
            ))?;
        }
        for row in &mut values.rows {
            self.check_width(row.content.len())?;
            for (position, cell) in row.content.iter_mut().enumerate() {
                *cell = call(
                    name_of(position),
                    std::mem::replace(cell, ast::Expr::value(ast::Value::Null)),
                );
            }
        }
        Ok(())
    }

    fn check_width(&self, given: usize) -> Result<()> {
        if given != self.targets.len() {
            return plan_err!("{given} values were given for {} columns", self.targets.len());
        }
        Ok(())
    }

    fn check_narrowing(&self, plan: &LogicalPlan, cells_are_converted: bool) -> Result<()> {
        for (index, (source, column)) in
            plan.schema().fields().iter().zip(self.columns()).enumerate()
        {
            narrowing::check(source.data_type(), column, source.name(), || {
                narrowing::column_was_chosen(plan, index)
            })?;
        }
        let mut source = plan;
        while let [input] = source.inputs()[..] {
            source = input;
        }
        let (LogicalPlan::Values(values), true) = (source, cells_are_converted) else {
            return Ok(());
        };
        for (cell, column) in values.values.iter().flat_map(|row| row.iter().zip(self.columns())) {
            if let Some((_, [value])) = as_call::<CheckedCast>(&cell.clone().unalias()) {
                let shown_as = value.schema_name().to_string();
                narrowing::check(&value.get_type(&DFSchema::empty())?, column, &shown_as, || {
                    narrowing::was_chosen(value, None)
                })?;
            }
        }
        Ok(())
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let schema = self.rows.schema().clone();
        let column = |(position, field): (usize, &Arc<Field>)| {
            let values = match self.targets.iter().position(|&target| target == position) {
                Some(given) => convert(batch.column(given), field.data_type())
                    .map_err(|cause| in_column(field, &cause))?,
                None => new_null_array(field.data_type(), batch.num_rows()),
            };
            if !field.is_nullable() && values.logical_null_count() > 0 {
                return exec_err!(
                    "the column {:?} is NOT NULL, but was given a NULL",
                    field.name()
                );
            }
            Ok(values)
        };
        let columns = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
        self.rows.push(&RecordBatch::try_new(schema, columns)?).or_fail()
    }

    pub fn append_to(self, engine: &Engine, name: &TableName) -> Result<usize> {
        let count = self.rows.count();
        engine.catalog.append(name, self.rows).or_fail()?;
        engine.release_stale();
        Ok(count)
    }
}

fn in_column(column: &Field, cause: &DataFusionError) -> DataFusionError {
    exec_datafusion_err!("column {:?}: {}", column.name(), cause.message())
}

fn call(function: String, argument: ast::Expr) -> ast::Expr {
    ast::Expr::Function(ast::Function {
        name: ast::Ident::with_quote('"', function).into(),
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            args: vec![ast::FunctionArg::Unnamed(argument.into())],
            duplicate_treatment: None,
            clauses: Vec::new(),
        }),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
