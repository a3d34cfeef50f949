//! Runs the query of a write, and collects its rows for a table.

use std::sync::Arc;

use core_db::{NewRows, Store};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::{FunctionRegistry, SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, ScalarUDFImpl};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio::task::block_in_place;

use super::fit::Fit;
use super::kept_plan::Planned;
use super::{defaults, narrowing};
use crate::exprs::{CheckedCast, as_call, syntax};
use crate::planner::bind;
use crate::runtime::{Execution, Settings, outcome_of};
use crate::sources::files;
use crate::types::OrFail;

/// Plans `query` for the columns that `fit` is given, and refuses it if it would narrow a DOUBLE.
pub(super) async fn plan_rows(
    state: &mut SessionState,
    fit: &Fit,
    query: Box<ast::Query>,
) -> Result<LogicalPlan> {
    plan_rows_shown_as(state, fit, &as_written(&query), query).await
}

/// Like [`plan_rows`], for a query whose columns the user has `written` otherwise.
pub(super) async fn plan_rows_shown_as(
    state: &mut SessionState,
    fit: &Fit,
    written: &[String],
    mut query: Box<ast::Query>,
) -> Result<LogicalPlan> {
    let is_values = matches!(*query.body, ast::SetExpr::Values(_));
    if let ast::SetExpr::Values(values) = query.body.as_mut() {
        convert_each_cell(state, fit, values)?;
        // VALUES is computed as it is planned, so a plan of it would serve no other arguments.
        if let [row] = &values.rows[..]
            && !Execution::of(state.config_options()).arguments.is_empty()
        {
            query.body = syntax::select(row.content.clone(), Vec::new(), None)?.body;
        }
    }
    let plan = bind::plan_syntax(state, ast::Statement::Query(query)).await?;
    check_width(fit, plan.schema().fields().len())?;
    let typed = if fit.given().any(|column| narrowing::is_narrow(&column.field)) {
        &narrowing::with_final_types(state, plan.clone())?
    } else if fit.given().any(|column| column.field.data_type().is_string()) {
        // Coercion makes no value a list, so the first types will do.
        &plan
    } else {
        return Ok(plan);
    };
    check_columns(fit, typed, written)?;
    if is_values {
        check_cells(fit, typed)?;
    }
    Ok(plan)
}

/// Runs `plan`. Its partitions are written side by side, and their rows follow in order.
pub(super) async fn load(
    store: &Store,
    mut state: SessionState,
    fit: &Arc<Fit>,
    plan: LogicalPlan,
) -> Result<NewRows> {
    let fields: Vec<_> = fit.given().map(|column| column.field.clone()).collect();
    let plan = files::prepare_load(&mut state, plan, &fields)?;
    Settings::allow_workers(&mut state, true);
    if fit.counts() {
        state.config_mut().options_mut().execution.target_partitions = 1;
    }
    let mut partitions = DataFrame::new(state, plan).execute_stream_partitioned().await?;
    let mut rows = NewRows::new(store, fit.schema.clone());
    let count = partitions.len();
    if let [only] = &mut partitions[..] {
        return collect(only, fit, rows).await;
    }
    let parts = partitions.into_iter().map(|batches| {
        outcome_of(SpawnedTask::spawn(load_part(batches, fit.clone(), rows.part(count))))
    });
    for part in try_join_all(parts.collect::<Vec<_>>()).await? {
        rows.extend(part).or_fail()?;
    }
    Ok(rows)
}

/// Like [`load`], for a query that may be running already.
pub(super) async fn load_planned(store: &Store, fit: &Arc<Fit>, query: Planned) -> Result<NewRows> {
    match query {
        Planned::Running(mut batches) => {
            collect(&mut batches, fit, NewRows::new(store, fit.schema.clone())).await
        }
        Planned::Once(once) => load(store, once.0, fit, once.1).await,
    }
}

async fn collect(
    batches: &mut SendableRecordBatchStream,
    fit: &Fit,
    mut rows: NewRows,
) -> Result<NewRows> {
    while let Some(batch) = batches.try_next().await? {
        rows.push(&fit.apply(&batch)?).or_fail()?;
    }
    Ok(rows)
}

async fn load_part(
    mut batches: SendableRecordBatchStream,
    fit: Arc<Fit>,
    mut rows: NewRows,
) -> Result<NewRows> {
    while let Some(batch) = batches.try_next().await? {
        block_in_place(|| rows.push(&fit.apply(&batch)?).or_fail())?;
    }
    block_in_place(|| rows.pause()).or_fail()?;
    Ok(rows)
}

/// The columns of a plain SELECT as the user wrote them, for a message that shows a CAST.
fn as_written(query: &ast::Query) -> Vec<String> {
    let text = |item: &ast::SelectItem| match item {
        ast::SelectItem::UnnamedExpr(expr) | ast::SelectItem::ExprWithAlias { expr, .. } => {
            Some(expr.to_string())
        }
        _ => None,
    };
    let items = query.body.as_select().into_iter().flat_map(|select| &select.projection);
    items.map_while(text).collect()
}

fn store_function(position: usize) -> String {
    format!("store in column {}", position + 1)
}

/// Sends each cell straight to its column's type. Left alone, VALUES would first find one type for
/// all of a column's cells, which may not exist or may round some of them.
fn convert_each_cell(state: &mut SessionState, fit: &Fit, values: &mut ast::Values) -> Result<()> {
    for (position, column) in fit.given().enumerate() {
        let cast = CheckedCast::new(column.field.data_type().clone(), false);
        state.register_udf(Arc::new(cast.named(store_function(position)).into()))?;
    }
    for row in &mut values.rows {
        check_width(fit, row.content.len())?;
        for (position, (cell, column)) in row.content.iter_mut().zip(fit.given()).enumerate() {
            let value = defaults::meant_for(std::mem::replace(cell, syntax::null()), column)?;
            *cell = syntax::call(store_function(position), [value]);
        }
    }
    Ok(())
}

fn check_width(fit: &Fit, given: usize) -> Result<()> {
    match fit.given().len() {
        expected if expected == given => Ok(()),
        expected => plan_err!("{given} values were given for {expected} columns"),
    }
}

fn check_columns(fit: &Fit, plan: &LogicalPlan, written: &[String]) -> Result<()> {
    for (index, (source, column)) in plan.schema().fields().iter().zip(fit.given()).enumerate() {
        let shown_as = written.get(index).map_or(narrowing::shown(source.name()), String::as_str);
        narrowing::check(source.data_type(), &column.field, shown_as, || {
            narrowing::column_was_chosen(plan, index, column.field.data_type())
        })?;
    }
    Ok(())
}

/// A row that holds a subquery has become a projection.
fn check_cells(fit: &Fit, plan: &LogicalPlan) -> Result<()> {
    let names: Vec<_> = (0..fit.given().len()).map(store_function).collect();
    let check_node = |node: &LogicalPlan| {
        let (rows, input) = match node {
            LogicalPlan::Values(it) => (&it.values[..], None),
            LogicalPlan::Projection(it) => (std::slice::from_ref(&it.expr), Some(&*it.input)),
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        let columns = input.map_or_else(|| DFSchema::empty().into(), |it| it.schema().clone());
        for (cell, (column, name)) in
            rows.iter().flat_map(|row| row.iter().zip(fit.given().zip(&names)))
        {
            if let Some((cast, [value])) = as_call::<CheckedCast>(&cell.clone().unalias())
                && cast.name() == name
            {
                let shown_as = value.schema_name().to_string();
                narrowing::check(
                    &value.get_type(&columns)?,
                    &column.field,
                    narrowing::shown(&shown_as),
                    || narrowing::was_chosen(value, input, column.field.data_type()),
                )?;
            }
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(check_node).map(drop)
}
