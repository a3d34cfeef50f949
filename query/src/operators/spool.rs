//! Fills a spool and reads it. The rows travel in the task's context, so one plan can run many times.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use core_db::row_bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::{ExecutionPlan, execute_stream, project_schema};
use futures::stream::{self};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use serde::Serialize;

use super::exec::OperatorExec;
use super::few_rows::has_few_rows;
use super::inputs::is_in_memory;
use super::{Batches, Operator, Plan, Task};
use crate::runtime::bare_context;

/// The column that numbers a spool's rows. The others are named by their positions.
pub(crate) const ROW: &str = "row";

/// The spools that are filled, by name.
#[derive(Default, Clone)]
struct Filled(HashMap<String, Arc<Rows>>);

struct Rows {
    batches: Vec<RecordBatch>,
    _memory: MemoryReservation,
}

#[derive(Debug, Serialize)]
pub(crate) struct FillSpool {
    pub name: String,
}

impl Operator for FillSpool {
    fn gives_few_rows(&self, inputs: &[Plan]) -> bool {
        has_few_rows(&inputs[1])
    }

    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let body = async move {
            let Task { inputs, context, .. } = &*task;
            let memory = MemoryConsumer::new("the rows of a CTE or of a subquery's outer query");
            let memory = memory.register(context.memory_pool());
            let (mut rows, mut batches) =
                (execute_stream(inputs[0].clone(), context.clone())?, Vec::new());
            while let Some(batch) = rows.try_next().await? {
                memory.try_grow(if is_in_memory(&inputs[0]) { 0 } else { row_bytes(&batch) })?;
                batches.push(batch);
            }
            let config = context.session_config().clone();
            let mut filled =
                config.get_extension::<Filled>().as_deref().cloned().unwrap_or_default();
            filled.0.insert(self.name.clone(), Arc::new(Rows { batches, _memory: memory }));
            let config = config.with_extension(Arc::new(filled));
            execute_stream(inputs[1].clone(), bare_context(config, context.runtime_env()))
        };
        body.try_flatten_stream().boxed()
    }
}

#[derive(Debug)]
pub(crate) struct SpoolTable {
    pub name: String,
    pub schema: SchemaRef,
}

#[async_trait]
impl TableProvider for SpoolTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.schema, projection)?;
        Ok(OperatorExec::plan(ReadSpool { name: self.name.clone() }, &*self.name, &[], &schema))
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct ReadSpool {
    name: String,
}

impl Operator for ReadSpool {
    fn run(self: Arc<Self>, task: Arc<Task>) -> Batches {
        let filled = task.context.session_config().get_extension::<Filled>();
        let Some(rows) = filled.and_then(|filled| filled.0.get(&self.name).cloned()) else {
            return stream::iter([internal_err!("{} is read before it is filled", self.name)])
                .boxed();
        };
        let (count, mut next_row) = (rows.batches.len(), 0);
        let read = move |position: usize| {
            let batch = &rows.batches[position];
            let numbers = next_row..next_row + batch.num_rows() as u64;
            next_row = numbers.end;
            let column = |field: &FieldRef| -> Result<ArrayRef> {
                match batch.column_by_name(field.name()) {
                    // The optimiser may have changed how the values are laid out.
                    Some(values) => {
                        let exact = CastOptions { safe: false, ..Default::default() };
                        Ok(cast_with_options(values, field.data_type(), &exact)?)
                    }
                    None if field.name() == ROW => {
                        Ok(Arc::new(UInt64Array::from_iter_values(numbers.clone())))
                    }
                    None => internal_err!("{} has no column {}", self.name, field.name()),
                }
            };
            let columns = task.schema.fields().iter().map(column).collect::<Result<_>>()?;
            let length = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(task.schema.clone(), columns, &length)?)
        };
        stream::iter((0..count).map(read)).boxed()
    }
}
