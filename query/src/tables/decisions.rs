use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use compute_bridge::Decision;
use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::Engine;

/// `system.decisions`: a row for each of the latest kernel calls.
#[derive(Debug)]
pub(crate) struct DecisionsTable {
    engine: Arc<Engine>,
    schema: SchemaRef,
}

impl DecisionsTable {
    pub fn new(engine: Arc<Engine>) -> Result<Self> {
        Ok(Self { engine, schema: rows(&[])?.schema() })
    }
}

fn rows(decisions: &[Decision]) -> Result<RecordBatch> {
    let text = |part: fn(&Decision) -> String| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(decisions.iter().map(part)))
    };
    let count = |part: fn(&Decision) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(decisions.iter().map(part)))
    };
    let milliseconds = |part: fn(&Decision) -> Option<Duration>| -> ArrayRef {
        Arc::new(
            decisions
                .iter()
                .map(|decision| Some(part(decision)?.as_nanos() as f64 / 1e6))
                .collect::<Float64Array>(),
        )
    };
    let columns = [
        ("id", count(|decision| decision.id as i64)),
        ("op", text(|decision| decision.op.into())),
        ("device", text(|decision| decision.device.to_string())),
        ("kernel", text(|decision| decision.kernel.into())),
        ("dtype", text(|decision| decision.dtype.to_string())),
        ("reason", text(|decision| decision.reason.clone())),
        ("predicted_ms", milliseconds(|decision| decision.predicted)),
        ("actual_ms", milliseconds(|decision| Some(decision.actual))),
        ("bytes_uploaded", count(|decision| decision.phases.bytes_uploaded as i64)),
        ("bytes_downloaded", count(|decision| decision.phases.bytes_downloaded as i64)),
        ("shape", text(|decision| decision.shape.clone())),
        ("upload_ms", milliseconds(|decision| Some(decision.phases.upload))),
        ("kernel_ms", milliseconds(|decision| Some(decision.phases.kernel))),
        ("download_ms", milliseconds(|decision| Some(decision.phases.download))),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|(name, column)| (name, column, true)),
    )?)
}

#[async_trait]
impl TableProvider for DecisionsTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = rows(&self.engine.bridge.decisions())?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}
