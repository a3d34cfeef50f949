//! DataFusion gives a Parquet file the bounds of those row groups that have any, and the order of its
//! first. It then replaces columns with constants, and drops sorts. Here a file has only its counts
//! and sizes. Row groups and pages are still skipped by their own bounds.
//!
//! <https://github.com/apache/datafusion/issues/25228>

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{ColumnStatistics, GetExt, Result, Statistics, internal_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::parquet::ParquetFormatFactory;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileScanConfigBuilder, FileSinkConfig, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::object_store::{ObjectMeta, ObjectStore};
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::ExecutionPlan;

use super::nan_bounds::{SureReaders, sure_footer};
use super::pruning_through_casts::HideReorderings;
use super::reader_panics::guarded_future;
use super::{interval_months, name_of, stale_listings};

#[derive(Debug)]
pub(super) struct Factory;

impl GetExt for Factory {
    fn get_ext(&self) -> String {
        ParquetFormatFactory::new().get_ext()
    }
}

impl FileFormatFactory for Factory {
    fn create(
        &self,
        session: &dyn Session,
        options: &HashMap<String, String>,
    ) -> Result<Arc<dyn FileFormat>> {
        stale_listings::forget_footers(session.runtime_env());
        Ok(Arc::new(Parquet(ParquetFormatFactory::new().create(session, options)?)))
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(Parquet(ParquetFormatFactory::new().default()))
    }
}

/// DataFusion's format, with this repair and those to its scans. It infers no order.
#[derive(Debug)]
struct Parquet(Arc<dyn FileFormat>);

#[async_trait]
impl FileFormat for Parquet {
    async fn infer_stats(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        file: &ObjectMeta,
    ) -> Result<Statistics> {
        let footers = session.runtime_env().cache_manager.get_file_metadata_cache();
        let reader = DFParquetMetadata::new(store, file).with_file_metadata_cache(Some(footers));
        let read = async {
            let footer = sure_footer(&*reader.fetch_metadata().await?)?;
            DFParquetMetadata::statistics_from_parquet_metadata(&footer, &schema)
        };
        let mut statistics = guarded_future(name_of(file), read).await?;
        for column in &mut statistics.column_statistics {
            let ColumnStatistics { null_count, byte_size, .. } = *column;
            let distinct_count = column.distinct_count.to_inexact();
            *column =
                ColumnStatistics { null_count, byte_size, distinct_count, ..Default::default() };
        }
        Ok(statistics)
    }

    async fn create_physical_plan(
        &self,
        session: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        interval_months::refuse(&*scan.projected_schema()?)?;
        let plan = self.0.create_physical_plan(session, scan).await?;
        let parts = plan.downcast_ref::<DataSourceExec>().and_then(|plan| {
            let (scan, source) = plan.downcast_to_file_source::<ParquetSource>()?;
            Some((scan, source, source.parquet_file_reader_factory()?))
        });
        let Some((scan, source, readers)) = parts else {
            return internal_err!("a Parquet scan was planned as something else");
        };
        let readers = Arc::new(SureReaders(readers.clone()));
        let scan = FileScanConfigBuilder::from(scan.clone())
            .with_source(Arc::new(source.clone().with_parquet_file_reader_factory(readers)))
            .with_expr_adapter(Some(Arc::new(HideReorderings(scan.expr_adapter_factory.clone()))));
        Ok(DataSourceExec::from_data_source(scan.build()))
    }

    fn get_ext(&self) -> String {
        self.0.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        self.0.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        self.0.compression_type()
    }

    async fn infer_schema(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        self.0.infer_schema(session, store, files).await
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        session: &dyn Session,
        sink: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.create_writer_physical_plan(input, session, sink, order).await
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        self.0.file_source(schema)
    }
}
