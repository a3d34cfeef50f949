//! Reads a table of text files, many chunks at a time and in their order.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, new_null_array,
};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::{Result, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::{TryStreamExt, stream as streams};

use super::chunks::{Chunk, Chunks, in_parallel};
use super::text_table::{Conversion, Origin, Part, TextTable, Wanted};
use super::{fault_at, stream};
use crate::types::convert;

pub(super) fn plan(
    table: &TextTable,
    config: &SessionConfig,
    projection: Option<&Vec<usize>>,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    // Which rows are bad must not depend on the columns that a query uses.
    let (read, kept) = if table.skips_bad_rows { (None, projection) } else { (projection, None) };
    let columns = read.cloned().unwrap_or_else(|| (0..table.schema.fields().len()).collect());
    let schema = Arc::new(table.schema.project(&columns)?);
    let scan = |at| FileScan::new(table, at, &columns, &schema, config.batch_size()).map(Arc::new);
    let scans = (0..table.parts.len()).map(scan).collect::<Result<Vec<_>>>()?;
    let (threads, output) = (config.target_partitions(), schema.clone());
    let start = move || -> SendableRecordBatchStream {
        let chunks = scans.clone().into_iter().flat_map(|scan| {
            let chunks = scan.chunks();
            let chunks: Chunks = chunks.unwrap_or_else(|cause| Box::new([Err(cause)].into_iter()));
            chunks.map(move |chunk| Ok((scan.clone(), chunk?)))
        });
        let batches = in_parallel(Box::new(chunks), threads, |(scan, chunk)| scan.read(&chunk));
        let batches = batches.map_ok(|it| streams::iter(it.into_iter().map(Ok))).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(output.clone(), batches))
    };
    stream::scan(&schema, [start], kept, limit)
}

/// How one column of the result is made.
enum Source {
    /// From this column of the raw batch.
    Cells(usize, Conversion),
    Constant(Option<String>),
}

struct FileScan {
    table: TextTable,
    part: usize,
    wanted: Vec<Wanted>,
    sources: Vec<Source>,
    schema: SchemaRef,
    batch_rows: usize,
}

impl FileScan {
    fn new(
        table: &TextTable,
        part: usize,
        columns: &[usize],
        schema: &SchemaRef,
        batch_rows: usize,
    ) -> Result<Self> {
        let Part { file, origins, .. } = &table.parts[part];
        let (mut wanted, mut sources) = (Vec::new(), Vec::new());
        for (&column, field) in columns.iter().zip(schema.fields()) {
            sources.push(match origins.get(column) {
                Some(&Origin::Column(own)) => {
                    let (at, column) = (wanted.len(), (own, field.data_type().clone()));
                    let conversion = file.conversion(&column)?;
                    wanted.push(column);
                    Source::Cells(at, conversion)
                }
                Some(Origin::Constant(value)) => Source::Constant(value.clone()),
                None => Source::Constant(None),
            });
        }
        Ok(Self { table: table.clone(), part, wanted, sources, schema: schema.clone(), batch_rows })
    }

    fn part(&self) -> &Part {
        &self.table.parts[self.part]
    }

    fn chunks(&self) -> Result<Chunks> {
        let columns = self.part().origins.iter().zip(self.table.schema.fields());
        let all = columns.filter_map(|(origin, field)| match origin {
            Origin::Column(own) => Some((*own, field.data_type().clone())),
            Origin::Constant(_) => None,
        });
        self.part().file.chunks(&Vec::from_iter(all))
    }

    fn read(&self, chunk: &Chunk) -> Result<Vec<RecordBatch>> {
        let raw = self.part().file.raw_batches(chunk, &self.wanted, self.batch_rows)?;
        let whole = |raw| Ok(concat_batches(&self.schema, &self.good_rows(raw)?)?);
        raw.iter().map(whole).collect()
    }

    fn typed(&self, raw: &RecordBatch) -> Result<RecordBatch> {
        let columns = (0..self.sources.len()).map(|at| self.column(raw, at));
        let options = RecordBatchOptions::new().with_row_count(Some(raw.num_rows()));
        let columns = columns.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }

    fn column(&self, raw: &RecordBatch, at: usize) -> Result<ArrayRef> {
        let (field, rows) = (self.schema.field(at), raw.num_rows());
        let values = match &self.sources[at] {
            Source::Cells(column, conversion) => conversion(raw.column(*column))?,
            Source::Constant(None) => new_null_array(field.data_type(), rows),
            Source::Constant(Some(text)) => {
                convert(&(Arc::new(StringArray::new_repeated(text, rows)) as _), field.data_type())?
            }
        };
        if !field.is_nullable() && values.logical_null_count() > 0 {
            return exec_err!("a value is missing, but the column is NOT NULL");
        }
        Ok(values)
    }

    /// Narrows a failure down to its rows by halving. They are skipped, or the first is reported.
    fn good_rows(&self, raw: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let (rows, half) = (raw.num_rows(), raw.num_rows() / 2);
        match self.typed(raw) {
            Ok(batch) => Ok(vec![batch]),
            Err(_) if rows > 1 => Ok([
                self.good_rows(&raw.slice(0, half))?,
                self.good_rows(&raw.slice(half, rows - half))?,
            ]
            .concat()),
            Err(_) if self.table.skips_bad_rows => Ok(Vec::new()),
            Err(cause) => {
                let line = raw.column(self.wanted.len()).as_primitive::<UInt64Type>().value(0);
                let column = (0..self.sources.len()).find(|&at| self.column(raw, at).is_err());
                let name = self.schema.field(column.unwrap_or(0)).name();
                Err(fault_at(
                    &self.part().path,
                    line,
                    format_args!("column {name:?}: {}", cause.message()),
                ))
            }
        }
    }
}
