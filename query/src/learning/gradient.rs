//! Runs `grad`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryFutureExt, stream};

use super::trace::scans;
use super::{Loss, TrainedColumn};
use crate::exprs::{any_node, is_volatile};
use crate::planner::spool::With;
use crate::planner::{Gradient, LoweringPlanner, as_node};
use crate::runtime::{Execution, Settings, in_background};
use crate::types::OrFail;

/// Turns each call of `grad` into a table that traces its loss when it is read, and plans the rest as usual.
#[derive(Debug)]
pub(crate) struct GradientPlanner;

#[async_trait]
impl QueryPlanner for GradientPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !any_node(plan, |node| as_node::<Gradient>(node).is_some()) {
            return LoweringPlanner.create_physical_plan(plan, session).await;
        }
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return internal_err!("grad is planned without a session");
        };
        let mut spools = Vec::new();
        let replace = |node: LogicalPlan| {
            spools.extend(With::of(&node).cloned());
            match as_node::<Gradient>(&node) {
                Some(call) => as_table(call.clone(), &spools, state).map(Transformed::yes),
                None => Ok(Transformed::no(node)),
            }
        };
        let plan = plan.clone().transform_down_with_subqueries(replace).data()?;
        LoweringPlanner.create_physical_plan(&plan, session).await
    }
}

/// `spools` include those that are filled outside the call, each after those that it may read.
fn as_table(mut call: Gradient, spools: &[With], state: &SessionState) -> Result<LogicalPlan> {
    if any_node(&call.loss, |node| {
        as_node::<Gradient>(node).is_some_and(|it| it.table == call.table)
    }) {
        return plan_err!(
            "grad has no derivative itself, so a loss cannot call it on {}",
            call.table
        );
    }
    // A spool holds values, through which no derivative passes. The loss gets its own of those that are trained.
    let mut trained = Vec::<&With>::new();
    for spool in spools {
        let reads = |other: &&With| With::is_read_by(&other.name, &spool.definition);
        if scans(&spool.definition, &call.table, Some(call.column)) || trained.iter().any(reads) {
            trained.push(spool);
        }
    }
    for With { name, definition, .. } in trained.into_iter().rev() {
        if With::is_read_by(name, &call.loss) && is_volatile(definition) {
            return plan_err!(
                "a random CTE that reads the column of grad can only be used inside its loss; store its rows in a table"
            );
        }
        call.loss = With::around(name, definition, call.loss)?;
    }
    let schema = call.schema.inner().clone();
    let mut state = state.clone();
    Settings::allow_workers(&mut state, false);
    let rows = Arc::new(Derivatives(Arc::new((call, schema.clone(), state))));
    let source = provider_as_source(Arc::new(StreamingTable::try_new(schema, vec![rows])?));
    LogicalPlanBuilder::scan(Gradient::NAME, source, None)?.build()
}

#[derive(Debug, Clone)]
struct Derivatives(Arc<(Gradient, SchemaRef, SessionState)>);

impl PartitionStream for Derivatives {
    fn schema(&self) -> &SchemaRef {
        &self.0.1
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let own = self.clone();
        let batches = in_background(move || own.batches(context))
            .map_ok(|all| stream::iter(all.into_iter().map(Ok)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema().clone(), batches.try_flatten_stream()))
    }
}

impl Derivatives {
    fn batches(&self, context: Arc<TaskContext>) -> Result<Vec<RecordBatch>> {
        let (Gradient { loss, table: name, column, .. }, schema, state) = &*self.0;
        let (table, engine) = (
            Execution::of(state.config_options()).table(name)?.clone(),
            Settings::engine(state.config_options())?,
        );
        if table.rows() == 0 {
            return Ok(Vec::new());
        }
        let memory = engine.memory.open_account();
        let trained = TrainedColumn::new(name, &table, *column, &memory)?;
        let loss = Loss::new(loss.clone(), vec![trained], (state.clone(), context), memory)?;
        let derivatives = loss.derivative(&table, &Execution::of(state.config_options()))?;
        let (derivatives, mut start) = (loss.columns[0].array(derivatives)?, 0);
        let mut batches = Vec::new();
        for segment in table.segments() {
            let values = |at| match at == *column {
                true => Ok(derivatives.slice(start, segment.live_rows())),
                false => segment.live_values(at).or_fail(),
            };
            batches.push(RecordBatch::try_new(
                schema.clone(),
                (0..schema.fields().len()).map(values).collect::<Result<_>>()?,
            )?);
            start += segment.live_rows();
        }
        Ok(batches)
    }
}
