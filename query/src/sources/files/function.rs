//! Table functions that read the files in which matrices and graphs are exchanged.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::{edge_list, fault, matrix_market, npy, stream};
use crate::functions::Entry;

pub(crate) const FORMATS: [Format; 3] = [
    Format { function: "read_mtx", is_text: true, open: matrix_market::open },
    Format { function: "read_edgelist", is_text: true, open: edge_list::open },
    Format { function: "read_npy", is_text: false, open: npy::open },
];

pub(crate) const MANUAL: &[Entry] = &[
    Entry {
        call: "read_mtx(path)",
        about: "`i, j, v` from Matrix Market: coordinate or array; real, integer or pattern (as 1). `v` is DOUBLE, and both halves of a symmetric matrix are given. Complex files are refused.",
        example: "SELECT * FROM read_mtx('examples/data/small.mtx')",
    },
    Entry {
        call: "read_edgelist(path)",
        about: "`src, dst [, weight]` from a file with an edge on each line, separated by spaces, tabs, commas or semicolons. Ids are BIGINT if the first edge's are integers, and otherwise text.",
        example: "SELECT * FROM read_edgelist('examples/data/small.edges')",
    },
    Entry {
        call: "read_npy(path)",
        about: "`id, v` from a NumPy array of 1 to 3 axes, as numbers, vectors or matrices, with ids from 1. Vectors of float16 are HALF, those of float32 are FLOAT, and all others DOUBLE.",
        example: "SELECT * FROM read_npy('examples/data/small.npy')",
    },
];

/// A file whose header has been read.
pub(super) trait Reader: Send {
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
pub(super) struct FileTable {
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
        let table = self.clone();
        let rows = session.config().batch_size();
        let start = move || {
            let Self { format, path, schema } = table.clone();
            stream::read_ahead(&table.schema, move || {
                let mut reader = (format.open)(&path)?;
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
