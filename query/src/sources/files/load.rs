//! Reads a file better once it is known to be going, whole, into a table.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScanBuilder};

use super::paged_parquet::PagedParquet;
use super::{ArrayTable, TextTable};

/// `plan`, whose columns will fill `targets`, with a reader that suits a load.
///
/// Text is read straight into the targets' types, so that `007` stays text and a bad value is
/// reported with its line. Large Parquet files are read a page at a time.
pub(crate) fn prepare_load(
    state: &mut SessionState,
    plan: LogicalPlan,
    targets: &[FieldRef],
) -> Result<LogicalPlan> {
    let Some(source) = only_source(&plan) else { return Ok(plan) };
    if source.is::<TextTable>() || source.is::<ArrayTable>() {
        // Dealing the batches out to other threads would lose the file's order.
        state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
    }
    let better: Option<Arc<dyn TableProvider>> = match source.downcast_ref::<TextTable>() {
        Some(text) => copied_columns(&plan).map(|names| {
            let only_target = |name: &str| {
                let mut uses = names.iter().zip(targets).filter(|(used, _)| **used == name);
                uses.next().filter(|_| uses.next().is_none()).map(|(_, target)| target.clone())
            };
            Arc::new(text.read_as(only_target)) as _
        }),
        None => {
            source.downcast_ref().and_then(PagedParquet::for_large).map(|file| Arc::new(file) as _)
        }
    };
    let Some(better) = better else { return Ok(plan) };
    plan.transform_up(|part| {
        Ok(Transformed::yes(match part {
            LogicalPlan::TableScan(scan) => {
                let scan =
                    TableScanBuilder::new(scan.table_name, provider_as_source(better.clone()));
                LogicalPlan::TableScan(scan.build()?)
            }
            other => other.recompute_schema()?,
        }))
    })
    .data()
}

/// The table from which each row of `plan` comes, one for one or not at all.
fn only_source(plan: &LogicalPlan) -> Option<Arc<dyn TableProvider>> {
    match plan {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).ok(),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => {
            only_source(plan.inputs().first()?)
        }
        _ => None,
    }
}

/// The source's name for each column of `plan`, if it does nothing but copy columns.
fn copied_columns(plan: &LogicalPlan) -> Option<Vec<&str>> {
    match plan {
        LogicalPlan::TableScan(_) => {
            Some(plan.schema().fields().iter().map(|field| field.name().as_str()).collect())
        }
        LogicalPlan::SubqueryAlias(alias) => copied_columns(&alias.input),
        LogicalPlan::Projection(Projection { expr, input, .. }) => {
            let names = copied_columns(input)?;
            let name = |expr: &Expr| {
                let column = expr.clone().unalias();
                Some(names[input.schema().maybe_index_of_column(column.try_as_col()?)?])
            };
            expr.iter().map(name).collect()
        }
        _ => None,
    }
}
