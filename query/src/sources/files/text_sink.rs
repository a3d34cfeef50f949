//! Writes CSV and JSON Lines so that they read back whole.
//!
//! DataFusion's writers turn NaN into `null`, empty text into NULL, and a row of NULLs into what looks like an empty row.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::csv::{QuoteStyle, WriterBuilder};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::parsers::CompressionTypeVariant;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::file_format::csv::{CsvSerializer, CsvSink};
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::file_format::write::BatchSerializer;
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::file_format::write::orchestration::spawn_writer_tasks_and_join;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::object_store::ObjectStore;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use crate::types::json_lines;

type Plan = Arc<dyn ExecutionPlan>;

/// Puts a [`TextSink`] in place of each of DataFusion's sinks for text.
#[derive(Debug)]
pub(crate) struct UseTextSinks;

impl PhysicalOptimizerRule for UseTextSinks {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let replace = |operator: &Plan| -> Option<Plan> {
            let usual = operator.downcast_ref::<DataSinkExec>()?;
            let sink = Arc::new(TextSink::like(usual.sink())?);
            Some(Arc::new(DataSinkExec::new(
                usual.input().clone(),
                sink,
                usual.sort_order().clone(),
            )))
        };
        plan.transform_up(|it| Ok(replace(&it).map_or(Transformed::no(it), Transformed::yes)))
            .data()
    }

    fn name(&self) -> &str {
        "use_text_sinks"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct TextSink {
    config: FileSinkConfig,
    format: Format,
    compression: (CompressionTypeVariant, Option<u32>),
}

#[derive(Debug, Clone)]
enum Format {
    Csv(WriterBuilder),
    JsonLines,
}

impl TextSink {
    fn like(usual: &dyn DataSink) -> Option<Self> {
        if let Some(csv) = usual.downcast_ref::<CsvSink>() {
            let options = csv.writer_options();
            return Some(Self {
                config: csv.config().clone(),
                format: Format::Csv(options.writer_options.clone()),
                compression: (options.compression, options.compression_level),
            });
        }
        let json = usual.downcast_ref::<JsonSink>()?;
        let options = json.writer_options();
        Some(Self {
            config: json.config().clone(),
            format: Format::JsonLines,
            compression: (options.compression, options.compression_level),
        })
    }
}

impl BatchSerializer for Format {
    fn serialize(&self, batch: RecordBatch, is_first: bool) -> Result<Bytes> {
        let Self::Csv(dialect) = self else { return Ok(json_lines(&batch)?.into()) };
        let usual =
            CsvSerializer::new().with_builder(dialect.clone()).with_header(dialect.header());
        let csv = usual.serialize(batch.clone(), is_first)?;
        match dialect.quote_style() {
            QuoteStyle::Necessary => {
                quote_blanks(&csv, &batch, is_first && dialect.header(), dialect).map(Bytes::from)
            }
            _ => Ok(csv),
        }
    }
}

/// Quotes empty text, which would read as NULL, and one cell of each blank row, which would be skipped.
fn quote_blanks(
    csv: &[u8],
    batch: &RecordBatch,
    has_header: bool,
    dialect: &WriterBuilder,
) -> Result<Vec<u8>> {
    let quote = dialect.quote();
    let mut parser = csv_core::ReaderBuilder::new()
        .delimiter(dialect.delimiter())
        .quote(quote)
        .escape(Some(dialect.escape()).filter(|_| !dialect.double_quote()))
        .build();
    let (mut rest, mut unquoted) = (csv, vec![0; csv.len()]);
    // A cell as it was written, with any line end before it and the one byte that ends it.
    let mut next_cell = || {
        let (_, read, _) = parser.read_field(rest, &mut unquoted);
        rest.split_off(..read).unwrap_or_default()
    };
    let mut quoted = Vec::with_capacity(csv.len());
    let nulls = Vec::from_iter(batch.columns().iter().map(Array::logical_nulls));
    nulls.iter().filter(|_| has_header).for_each(|_| quoted.extend(next_cell()));
    let mut cells = Vec::new();
    for row in 0..batch.num_rows() {
        let is_null = |column: usize| nulls[column].as_ref().is_some_and(|it| it.is_null(row));
        cells.splice(
            ..,
            nulls.iter().map(|_| {
                let cell = next_cell();
                let (before, cell) = cell.split_at(usize::from(cell.len() > 1 && cell[0] == b'\n'));
                let (cell, after) = cell.split_at(cell.len().saturating_sub(1));
                [before, cell, after]
            }),
        );
        let is_blank =
            |[_, cell, _]: &[&[u8]; 3]| str::from_utf8(cell).is_ok_and(|it| it.trim().is_empty());
        let first_value = (0..cells.len()).find(|&column| !is_null(column)).unwrap_or(0);
        let marked = cells.iter().all(is_blank).then_some(first_value);
        for (column, &[before, cell, after]) in cells.iter().enumerate() {
            let is_empty_text = (cell.is_empty() || cell == [quote; 2]) && !is_null(column);
            if is_empty_text
                && column == 0
                && dialect.null().is_empty()
                && (1..cells.len()).all(is_null)
            {
                return exec_err!(
                    "in CSV, a row whose only value is empty text in its first column would read back as NULL; \
                     add a column, write nullif({}, ''), or use Parquet or JSON Lines",
                    batch.schema().field(0).name()
                );
            }
            let reads_as_null = cell == dialect.null().as_bytes() && !is_null(column);
            let needs_quotes =
                is_empty_text && cell.is_empty() || reads_as_null || marked == Some(column);
            let mark = &[quote][..usize::from(needs_quotes)];
            [before, mark, cell, mark, after]
                .iter()
                .for_each(|part| quoted.extend_from_slice(part));
        }
    }
    quoted.extend(rest);
    Ok(quoted)
}

#[async_trait]
impl FileSink for TextSink {
    fn config(&self) -> &FileSinkConfig {
        &self.config
    }

    async fn spawn_writer_tasks_and_join(
        &self,
        context: &Arc<TaskContext>,
        demux: SpawnedTask<Result<()>>,
        files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let (format, (codec, level)) = (Arc::new(self.format.clone()), self.compression);
        spawn_writer_tasks_and_join(context, format, codec.into(), level, store, demux, files).await
    }
}

#[async_trait]
impl DataSink for TextSink {
    fn schema(&self) -> &SchemaRef {
        self.config.output_schema()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        FileSink::write_all(self, rows, context).await
    }
}

impl DisplayAs for TextSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TextSink({})", self.config.original_url)
    }
}
