//! Parquet files that were listed once, so that all workers read the same ones.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::cluster::{ParquetScan, batches_from_ipc, to_ipc};

#[derive(Debug, Clone)]
pub(crate) struct ParquetFiles {
    pub store: ObjectStoreUrl,
    /// In order of their paths. Of a range, the row groups that start in it are read.
    pub files: Vec<PartitionedFile>,
    schema: SchemaRef,
    /// How many of the last columns come from the names of folders.
    partition_columns: usize,
}

impl ParquetFiles {
    /// The files that `scan` reads, if those are Parquet.
    pub fn of(scan: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let (scan, _) =
            scan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<ParquetSource>()?;
        // Counts of a whole file would be taken for those of each range.
        let bare = |file: &PartitionedFile| PartitionedFile { statistics: None, ..file.clone() };
        let mut files = Vec::from_iter(scan.file_groups.iter().flat_map(FileGroup::iter).map(bare));
        files.sort_by(|a, b| a.path().cmp(b.path()));
        Some(Self {
            store: scan.object_store_url.clone(),
            files,
            schema: scan.file_source().table_schema().table_schema().clone(),
            partition_columns: scan.table_partition_cols().len(),
        })
    }

    /// Each file, with its bytes among those of all files end to end.
    pub fn spans(&self) -> impl Iterator<Item = (&PartitionedFile, Range<usize>)> {
        self.files.iter().scan(0, |end, file| {
            let start = std::mem::replace(end, *end + file.object_meta.size as usize);
            Some((file, start..*end))
        })
    }

    /// For a worker. A `shard` counts bytes as [`spans`](Self::spans) does.
    pub fn encode(&self, shard: Option<&[Range<usize>]>) -> Result<ParquetScan> {
        let mut files = Vec::new();
        for (file, span) in self.spans() {
            for range in shard.unwrap_or(std::slice::from_ref(&span)) {
                let within = |at: usize| (at.clamp(span.start, span.end) - span.start) as i64;
                if within(range.start) < within(range.end) {
                    files.push(
                        (&file.clone().with_range(within(range.start), within(range.end)))
                            .try_into()?,
                    );
                }
            }
        }
        Ok(ParquetScan {
            store: self.store.as_str().into(),
            schema: to_ipc(RecordBatch::new_empty(self.schema.clone()))?,
            partition_columns: self.partition_columns as u32,
            files,
        })
    }

    pub fn decode(scan: &ParquetScan) -> Result<Self> {
        Ok(Self {
            store: ObjectStoreUrl::parse(&scan.store)?,
            files: scan.files.iter().map(PartitionedFile::try_from).collect::<Result<_>>()?,
            schema: batches_from_ipc(&scan.schema)?.0,
            partition_columns: scan.partition_columns as usize,
        })
    }
}

#[async_trait]
impl TableProvider for ParquetFiles {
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
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = session.as_any().downcast_ref::<SessionState>();
        let factory = state.and_then(|state| state.get_file_format_factory("parquet"));
        let factory = factory.ok_or_else(|| internal_datafusion_err!("Parquet is not known"))?;
        let (format, fields) = (factory.create(session, &HashMap::new())?, self.schema.fields());
        let (own, of_folders) =
            fields.split_at(fields.len().saturating_sub(self.partition_columns));
        let schema = TableSchema::builder(Arc::new(Schema::new(own.to_vec())))
            .with_table_partition_cols(of_folders.to_vec())
            .build();
        let groups =
            FileGroup::new(self.files.clone()).split_files(session.config().target_partitions());
        let scan = FileScanConfigBuilder::new(self.store.clone(), format.file_source(schema))
            .with_file_groups(groups)
            .with_projection_indices(projection.cloned())?;
        format.create_physical_plan(session, scan.build()).await
    }
}
