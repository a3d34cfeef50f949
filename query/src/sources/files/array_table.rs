//! A Matrix Market file or a NumPy array as a table.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::{Format, fault, matrix_market, numpy, stream};

/// A file whose header has been read.
pub(super) trait Reader: Send {
    fn schema(&self) -> SchemaRef;

    /// About `rows` more rows. At the end of the file there are none.
    fn read(&mut self, rows: usize) -> Result<RecordBatch>;
}

/// Reads its file afresh, a batch at a time, for each scan.
#[derive(Debug, Clone)]
pub(super) struct ArrayTable {
    pub format: Format,
    path: PathBuf,
    schema: SchemaRef,
}

impl ArrayTable {
    pub fn open(path: &Path, format: Format) -> Result<Self> {
        Ok(Self { schema: reader(path, format)?.schema(), format, path: path.into() })
    }
}

fn reader(path: &Path, format: Format) -> Result<Box<dyn Reader>> {
    if format == Format::NumPy { numpy::open(path) } else { matrix_market::open(path) }
}

#[async_trait]
impl TableProvider for ArrayTable {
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
        let table = self.clone();
        let rows = session.config().batch_size();
        let start = move || {
            let Self { format, path, schema } = table.clone();
            stream::read_ahead(&table.schema, move || {
                let mut reader = reader(&path, format)?;
                if reader.schema() != schema {
                    return Err(fault(
                        &path,
                        "its columns have changed since the query was planned",
                    ));
                }
                Ok(stream::until_empty(move || reader.read(rows)))
            })
        };
        stream::scan(&self.schema, [start], projection, limit)
    }
}
