//! Writes CSV and JSON Lines so that they read back whole.
//!
//! DataFusion's writers turn NaN into `null`, and a row of NULLs into what looks like an empty row.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::parsers::CompressionTypeVariant;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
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

use super::json_lines;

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
        Ok(quote_blank_rows(&usual.serialize(batch, is_first)?, dialect).into())
    }
}

/// Quotes the first cell of each row that has no value. Readers skip such a row otherwise.
fn quote_blank_rows(csv: &[u8], dialect: &WriterBuilder) -> Vec<u8> {
    let (separator, quote) = (dialect.delimiter(), dialect.quote());
    let escape = Some(dialect.escape()).filter(|_| !dialect.double_quote());
    let mut quoted = Vec::with_capacity(csv.len());
    let mut is_within_quotes = false;
    for line in csv.split_inclusive(|&byte| byte == b'\n') {
        let is_filler = |letter: char| letter == char::from(separator) || letter.is_whitespace();
        if !is_within_quotes && str::from_utf8(line).is_ok_and(|line| line.chars().all(is_filler)) {
            let cell = line.iter().take_while(|byte| ![separator, b'\r', b'\n'].contains(byte));
            let (cell, rest) = line.split_at(cell.count());
            quoted.extend([&[quote], cell, &[quote], rest].concat());
            continue;
        }
        let is_mark = |at: &usize| line[*at] == quote && (*at == 0 || Some(line[at - 1]) != escape);
        is_within_quotes ^= (0..line.len()).filter(is_mark).count() % 2 == 1;
        quoted.extend(line);
    }
    quoted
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
