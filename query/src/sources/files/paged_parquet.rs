//! Parquet, read a page at a time.
//!
//! DataFusion holds a whole row group for each thread, and one of vectors can have gigabytes.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::listing::ListingTable;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::physical_plan::ExecutionPlan;

use super::fault;
use super::stream::{self, Batches};
use crate::compat::files::guarded;

/// A batch ends at about this size, however few its rows, so that wide rows stay in cache.
const BATCH_BYTES: usize = 2 << 20;
const LARGE_ROW_GROUP_BYTES: i64 = 16 << 20;

#[derive(Debug, Clone)]
pub(super) struct PagedParquet {
    path: PathBuf,
    metadata: ArrowReaderMetadata,
}

impl PagedParquet {
    /// A stand-in for `table`, if that is one local Parquet file with large row groups.
    pub fn for_large(table: &ListingTable) -> Option<Self> {
        let [url] = &table.table_paths()[..] else { return None };
        let path = url.get_url().to_file_path().ok().filter(|path| path.is_file())?;
        let options = ArrowReaderOptions::new().with_schema(table.schema());
        let metadata = ArrowReaderMetadata::load(&File::open(&path).ok()?, options).ok()?;
        let mut groups = metadata.metadata().row_groups().iter();
        let is_large = groups.any(|group| group.total_byte_size() > LARGE_ROW_GROUP_BYTES);
        is_large.then_some(Self { path, metadata })
    }

    fn read(self, groups: Vec<usize>, columns: Vec<usize>, most_rows: usize) -> Result<Batches> {
        let Self { path, metadata } = self;
        let row_bytes = metadata
            .metadata()
            .row_groups()
            .iter()
            .map(|group| group.total_byte_size() / group.num_rows().max(1));
        let rows =
            (BATCH_BYTES / row_bytes.max().unwrap_or(1).max(1) as usize).clamp(1, most_rows.max(1));
        // The reader gives the columns in the file's order.
        let order: Vec<_> = columns
            .iter()
            .map(|column| columns.iter().filter(|other| *other < column).count())
            .collect();
        let mask = ProjectionMask::roots(metadata.parquet_schema(), columns);
        let file = File::open(&path).map_err(|cause| fault(&path, cause))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
            .with_row_groups(groups)
            .with_projection(mask)
            .with_batch_size(rows);
        let name = path.display().to_string();
        let mut reader = guarded(&name, || builder.build())??;
        let mut next = move || {
            let batch = guarded(&name, || reader.next())?.map(|batch| batch?.project(&order));
            batch.transpose().map_err(|cause| fault(&path, cause))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

#[async_trait]
impl TableProvider for PagedParquet {
    fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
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
        let columns =
            projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let schema = Arc::new(self.schema().project(&columns)?);
        let rows = session.config().batch_size();
        let groups: Vec<_> = (0..self.metadata.metadata().num_row_groups()).collect();
        let part = |groups: &[usize]| {
            let schema = schema.clone();
            let job = (self.clone(), groups.to_vec(), columns.clone());
            move || {
                let (file, groups, columns) = job.clone();
                stream::read_ahead(&schema, move || file.read(groups, columns, rows))
            }
        };
        let groups_per_part = groups.len().div_ceil(session.config().target_partitions().max(1));
        stream::scan(&schema, groups.chunks(groups_per_part).map(part), None, limit)
    }
}
