use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use core_db::{Chunk, Name, Table};
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};

use super::zones::{self, Stretch};
use crate::engine::{OrFail, in_background};

/// The column by which UPDATE and DELETE learn which rows they found.
pub(crate) const POSITION_COLUMN: &str = "position of the row";
/// A smaller chunk is verified sooner than another thread could start.
const VERIFIED_IN_PARALLEL_BYTES: usize = 1 << 20;

/// Some neighbouring rows of one chunk.
pub(crate) type ChunkRows = (Arc<Chunk>, Range<usize>);

/// One version of a table of the catalog.
#[derive(Debug, Clone)]
pub(crate) struct StoredTable {
    pub name: Name,
    pub version: Arc<Table>,
    schema: SchemaRef,
}

impl StoredTable {
    pub fn new(name: &Name, version: &Arc<Table>) -> Self {
        Self { name: name.clone(), version: version.clone(), schema: version.schema().clone() }
    }

    /// The same, with [`POSITION_COLUMN`] last.
    pub fn with_positions(self) -> Self {
        let position = Arc::new(Field::new(POSITION_COLUMN, DataType::UInt64, false));
        let fields = [&self.schema.fields()[..], &[position]].concat();
        Self { schema: Arc::new(Schema::new(fields)), ..self }
    }

    pub fn scanned_by(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    /// For each batch that `scan` gives, where its `column` lies, if that is stored.
    pub fn rows_read(
        scan: &TableScan,
        column: &str,
        session: &dyn Session,
    ) -> Result<Option<Vec<ChunkRows>>> {
        let Some(Self { version, .. }) = Self::scanned_by(scan).filter(|_| scan.fetch.is_none())
        else {
            return Ok(None);
        };
        let Ok(column) = version.schema().index_of(column) else { return Ok(None) };
        let stretches =
            zones::stretches(&version, session, &unnormalize_cols(scan.filters.iter().cloned()))?;
        Ok(Some(
            stretches
                .into_iter()
                .map(|stretch| (stretch.segment.chunks()[column].clone(), stretch.rows))
                .collect(),
        ))
    }
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match zones::can_skip_by(&self.version, filter) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let schema = Arc::new(self.schema.project(&columns)?);
        let mut stretches = zones::stretches(&self.version, session, filters)?;
        if let (Some(limit), []) = (limit, filters) {
            stretches.retain(|stretch| stretch.offset < limit);
        }

        let mut chunks = Vec::new();
        for segment in stretches.chunk_by(|a, b| a.offset == b.offset).map(|same| same[0].segment) {
            chunks
                .extend(columns.iter().filter_map(|&column| segment.chunks().get(column)).cloned());
        }
        verify_in_parallel(chunks, session.config().target_partitions()).await?;
        let batches = stretches.iter().map(|stretch| batch(stretch, &columns, &schema));
        Ok(MemorySourceConfig::try_new_exec(&[batches.collect::<Result<_>>()?], schema, None)?)
    }
}

/// As a function, the table can stand in a FROM clause beside the plain table of its name.
impl TableFunctionImpl for StoredTable {
    fn call_with_args(&self, _: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(self.clone()))
    }
}

async fn verify_in_parallel(mut chunks: Vec<Arc<Chunk>>, threads: usize) -> Result<()> {
    chunks.retain(|chunk| chunk.is_unverified() && chunk.bytes() >= VERIFIED_IN_PARALLEL_BYTES);
    let verify = |chunk: Arc<Chunk>| in_background(move || chunk.values().map(drop).or_fail());
    let work: Vec<_> = chunks.into_iter().map(verify).collect();
    stream::iter(work).buffer_unordered(threads.max(1)).try_collect().await
}

fn batch(stretch: &Stretch<'_>, columns: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
    let Stretch { segment, offset, rows } = stretch;
    let column = |&column: &usize| -> Result<ArrayRef> {
        Ok(match segment.chunks().get(column) {
            Some(chunk) => chunk.values().or_fail()?.slice(rows.start, rows.len()),
            None => Arc::new(UInt64Array::from_iter_values(
                rows.clone().map(|row| (offset + row) as u64),
            )),
        })
    };
    let columns = columns.iter().map(column);
    let options = RecordBatchOptions::new();
    let options = options.with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_>>()?,
        &options,
    )?)
}
