//! From an object store, DataFusion looks for an Arrow file's schema 8 bytes from its start. The
//! files that it writes itself have more padding there. Here the schema comes from the footer.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/datasource-arrow/src/file_format.rs>, `infer_stream_schema`

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::convert::fb_to_schema;
use datafusion::arrow::ipc::reader::read_footer_length;
use datafusion::arrow::ipc::root_as_footer;
use datafusion::catalog::Session;
use datafusion::common::{GetExt, Result, Statistics};
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSinkConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::ExecutionPlan;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::arrow_lengths::TRAILER_BYTES;

/// DataFusion's format, with this repair.
#[derive(Debug)]
pub(super) struct Arrow;

/// `None` for the stream format, which has no footer, and for any failure. DataFusion then has its turn.
async fn schema_in_footer(store: &Arc<dyn ObjectStore>, file: &ObjectMeta) -> Option<Schema> {
    let end = file.size.checked_sub(TRAILER_BYTES as u64)?;
    let trailer = store.get_range(&file.location, end..file.size).await.ok()?;
    let start = end.checked_sub(read_footer_length(*trailer.first_chunk()?).ok()? as u64)?;
    let footer = store.get_range(&file.location, start..end).await.ok()?;
    root_as_footer(&footer).ok()?.schema().map(fb_to_schema)
}

impl GetExt for Arrow {
    fn get_ext(&self) -> String {
        ArrowFormat.get_ext()
    }
}

impl FileFormatFactory for Arrow {
    fn create(&self, _: &dyn Session, _: &HashMap<String, String>) -> Result<Arc<dyn FileFormat>> {
        Ok(Arc::new(Self))
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(Self)
    }
}

#[async_trait]
impl FileFormat for Arrow {
    async fn infer_schema(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        let mut schemas = Vec::new();
        for file in files {
            schemas.push(match schema_in_footer(store, file).await {
                Some(schema) => schema,
                None => Arc::unwrap_or_clone(
                    ArrowFormat.infer_schema(session, store, std::slice::from_ref(file)).await?,
                ),
            });
        }
        Ok(Arc::new(Schema::try_merge(schemas)?))
    }

    async fn infer_stats(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        file: &ObjectMeta,
    ) -> Result<Statistics> {
        ArrowFormat.infer_stats(session, store, schema, file).await
    }

    async fn create_physical_plan(
        &self,
        session: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        ArrowFormat.create_physical_plan(session, scan).await
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        session: &dyn Session,
        sink: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        ArrowFormat.create_writer_physical_plan(input, session, sink, order).await
    }

    fn get_ext(&self) -> String {
        ArrowFormat.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        ArrowFormat.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        ArrowFormat.compression_type()
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        ArrowFormat.file_source(schema)
    }
}
