//! EXPLAIN ANALYZE, with the decisions of the statement's kernels.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;

use crate::runtime::Execution;

const MOST_DECISIONS: usize = 32;

pub(crate) async fn analyze(state: SessionState, plan: LogicalPlan) -> Result<RecordBatch> {
    let schema = plan.schema().inner().clone();
    let execution = Execution::of(state.config_options());
    *execution.decisions.lock() = Some(Vec::new());
    let mut batches = DataFrame::new(state, plan).collect().await?;

    let decisions = execution.decisions.lock().take().unwrap_or_default();
    let mut lines: Vec<_> =
        decisions.iter().take(MOST_DECISIONS).map(ToString::to_string).collect();
    if decisions.len() > MOST_DECISIONS {
        lines.push(format!(
            "and {} more, which are in system.decisions",
            decisions.len() - MOST_DECISIONS
        ));
    }
    let labels = StringArray::from(vec!["Decision"; lines.len()]);
    batches.push(RecordBatch::try_new(
        schema.clone(),
        vec![Arc::new(labels), Arc::new(StringArray::from(lines))],
    )?);
    Ok(concat_batches(&schema, &batches)?)
}
