//! Table functions that read the files in which matrices and graphs are exchanged.

mod edge_list;
mod lines;
mod matrix_market;
mod npy;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::PartitionStream;

pub(crate) const FORMATS: [Format; 3] = [
    Format { function: "read_mtx", is_text: true, open: matrix_market::open },
    Format { function: "read_edgelist", is_text: true, open: edge_list::open },
    Format { function: "read_npy", is_text: false, open: npy::open },
];

/// A file whose header has been read.
trait Reader: Send {
    fn schema(&self) -> SchemaRef;

    /// About `rows` more rows. At the end of the file there are none.
    fn read(&mut self, rows: usize) -> Result<RecordBatch>;
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Format {
    pub function: &'static str,
    pub is_text: bool,
    open: fn(&Path) -> Result<Box<dyn Reader>>,
}

impl TableFunctionImpl for Format {
    fn call_with_args(&self, call: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let path = match call.exprs() {
            [Expr::Literal(path, _)] => path.try_as_str().flatten().map(PathBuf::from),
            _ => None,
        };
        let Some(path) = path else {
            return plan_err!("{0} takes the path of one file, as in {0}('data')", self.function);
        };
        Ok(Arc::new(FileTable { schema: (self.open)(&path)?.schema(), format: *self, path }))
    }
}

/// Reads its file afresh, a batch at a time, for each scan.
#[derive(Debug, Clone)]
pub(crate) struct FileTable {
    pub format: Format,
    path: PathBuf,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        StreamingTable::try_new(self.schema.clone(), vec![Arc::new(self.clone())])?
            .scan(session, projection, &[], limit)
            .await
    }
}

impl PartitionStream for FileTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (sender, Self { format, path, schema }) = (stream.tx(), self.clone());
        stream.spawn_blocking(move || {
            let mut reader = (format.open)(&path)?;
            if reader.schema() != schema {
                return Err(fault(&path, "its columns have changed since the query was planned"));
            }
            loop {
                let batch = reader.read(context.session_config().batch_size())?;
                if batch.num_rows() == 0 || sender.blocking_send(Ok(batch)).is_err() {
                    return Ok(());
                }
            }
        });
        stream.build()
    }
}

fn fault(path: &Path, cause: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("{}: {cause}", path.display())
}
