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
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{ExecutionPlan, execute_stream, project_schema};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::{ROW, With};
use crate::lowering::exec::{Body, Inputs, LoweredExec, is_stored};

/// The spools that are filled, by name.
#[derive(Default, Clone)]
struct Filled(HashMap<String, Arc<Rows>>);

struct Rows {
    batches: Vec<RecordBatch>,
    _memory: MemoryReservation,
}

impl With {
    pub fn plan(&self, inputs: &[Arc<dyn ExecutionPlan>]) -> Arc<dyn ExecutionPlan> {
        let name = self.name.clone();
        LoweredExec::plan("WithExec", name.clone(), Fill { name }, inputs, inputs[1].schema())
    }
}

#[derive(Debug)]
struct Fill {
    name: String,
}

impl Body for Fill {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn run(
        self: Arc<Self>,
        inputs: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let body = async move {
            let memory = MemoryConsumer::new("the rows of a CTE or of a subquery's outer query");
            let memory = memory.register(context.memory_pool());
            let (mut rows, mut batches) =
                (execute_stream(inputs[0].clone(), context.clone())?, Vec::new());
            while let Some(batch) = rows.try_next().await? {
                memory.try_grow(if is_stored(&inputs[0]) { 0 } else { row_bytes(&batch) })?;
                batches.push(batch);
            }
            let config = context.session_config().clone();
            let mut filled =
                config.get_extension::<Filled>().as_deref().cloned().unwrap_or_default();
            filled.0.insert(self.name.clone(), Arc::new(Rows { batches, _memory: memory }));
            // Functions are bound by now, so the new context needs none.
            let context = TaskContext::default()
                .with_session_config(config.with_extension(Arc::new(filled)))
                .with_runtime(context.runtime_env());
            execute_stream(inputs[1].clone(), Arc::new(context))
        };
        body.try_flatten_stream().boxed()
    }
}

#[derive(Debug)]
pub(super) struct SpoolTable {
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
        let read = Self { name: self.name.clone(), schema: schema.clone() };
        Ok(LoweredExec::plan("SpoolExec", self.name.clone(), read, &[], schema))
    }
}

impl Body for SpoolTable {
    fn expressions(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn run(
        self: Arc<Self>,
        _: Inputs,
        context: Arc<TaskContext>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let filled = context.session_config().get_extension::<Filled>();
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
            let columns = self.schema.fields().iter().map(column).collect::<Result<_>>()?;
            let length = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &length)?)
        };
        stream::iter((0..count).map(read)).boxed()
    }
}
