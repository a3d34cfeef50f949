//! Parquet leaves NaN out of a column's bounds, but DataFusion skips row groups and pages as if no
//! value lay above them. Its Bloom filters also tell 0 from -0. This gives the reader a footer
//! that claims only what is sure.
//!
//! <https://github.com/apache/datafusion/issues/15812>

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::basic::{LogicalType, SortOrder, Type};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;

/// It has no page index. A reader that wants one fetches it, for the chunks that still name theirs.
pub(super) fn sure_footer(footer: &ParquetMetaData) -> Result<ParquetMetaData> {
    let mut groups = footer.row_groups().to_vec();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        let is_float = matches!(chunk.column_type(), Type::FLOAT | Type::DOUBLE)
            || chunk.column_descr().logical_type_ref() == Some(&LogicalType::Float16);
        let sure = sure_statistics(chunk, is_float);
        if !is_float && sure.as_ref() == chunk.statistics() {
            continue;
        }
        let mut builder = chunk.clone().into_builder().clear_statistics();
        if is_float {
            builder = builder.set_column_index_offset(None).set_bloom_filter_offset(None);
        }
        *chunk = sure.into_iter().fold(builder, |it, sure| it.set_statistics(sure)).build()?;
    }
    Ok(ParquetMetaData::new(footer.file_metadata().clone(), groups))
}

fn sure_statistics(chunk: &ColumnChunkMetaData, is_float: bool) -> Option<Statistics> {
    let given = chunk.statistics()?;
    // DataFusion takes a missing count for 0.
    let nulls = Some(given.null_count_opt()?);
    // Early writers compared unsigned numbers, and the bytes of text and decimals, as signed.
    let is_misordered = given.is_min_max_deprecated()
        && given.min_bytes_opt().is_some()
        && (matches!(chunk.column_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY)
            || chunk.column_descr().sort_order() != SortOrder::SIGNED);
    match given {
        Statistics::Float(bounds) => {
            let least = bounds.min_opt().copied().filter(|least| !least.is_nan());
            Some(Statistics::float(least, Some(f32::NAN), None, nulls, false))
        }
        Statistics::Double(bounds) => {
            let least = bounds.min_opt().copied().filter(|least| !least.is_nan());
            Some(Statistics::double(least, Some(f64::NAN), None, nulls, false))
        }
        _ => (!is_float && !is_misordered).then(|| given.clone()),
    }
}

/// Readers that give a [`sure_footer`].
#[derive(Debug)]
pub(super) struct SureReaders(pub Arc<dyn ParquetFileReaderFactory>);

impl ParquetFileReaderFactory for SureReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::common::Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(Reader(self.0.create_reader(partition, file, size_hint, metrics)?)))
    }
}

struct Reader(Box<dyn AsyncFileReader + Send>);

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.0.get_bytes(range)
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        self.0.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        self.0.get_metadata(options).map(|footer| sure_footer(&*footer?).map(Arc::new)).boxed()
    }
}
