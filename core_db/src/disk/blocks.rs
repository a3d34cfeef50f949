//! A checksum for each block of a large chunk, so that a few of its rows can be read without the rest.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::Buffer;
use arrow_schema::DataType;

use super::ipc;
use crate::layout::{addresses, value_bytes};

/// The first block holds all of a stream's metadata.
pub(super) const BLOCK_BYTES: usize = 16 << 10;
/// A smaller chunk is soon verified whole.
const SMALLEST_CHUNK_BYTES: usize = 256 << 10;

/// Arrow reads a column of one width without looking at its values.
pub(super) fn suit(values: &ArrayRef) -> bool {
    fn has_one_width(data_type: &DataType) -> bool {
        match data_type {
            DataType::FixedSizeList(item, _) => has_one_width(item.data_type()),
            other => other.is_primitive(),
        }
    }
    has_one_width(values.data_type()) && value_bytes(values) >= SMALLEST_CHUNK_BYTES
}

/// A chunk of which only the metadata is known to be whole.
#[derive(Debug)]
pub(crate) struct Blocks {
    stream: Buffer,
    checksums: ArrayRef,
    values: ArrayRef,
    /// Once that is as much as the chunk has, verifying it whole would have been no dearer.
    hashed_bytes: AtomicUsize,
}

impl Blocks {
    /// `None` if something is damaged, which reading the whole chunk then reports.
    pub(super) fn new(stream: Buffer, checksums: ArrayRef) -> Option<Self> {
        holds(&stream, &checksums, 0).then_some(())?;
        let values = ipc::read_column(stream.clone()).ok()?;
        Some(Self { stream, checksums, values, hashed_bytes: AtomicUsize::new(0) })
    }

    /// Those `rows`, unless they are damaged, or it is time to verify the whole chunk.
    pub fn rows(&self, rows: Range<usize>) -> Option<ArrayRef> {
        let values = self.values.slice(rows.start, rows.len());
        let own = addresses(&self.stream);
        for span in spans(&values) {
            (own.start <= span.start && span.end <= own.end).then_some(())?;
            let mut blocks = (span.start - own.start) / BLOCK_BYTES
                ..(span.end - own.start).div_ceil(BLOCK_BYTES);
            let bytes = blocks.len() * BLOCK_BYTES;
            let is_cheap =
                self.hashed_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes < own.len();
            (is_cheap && blocks.all(|block| holds(&self.stream, &self.checksums, block)))
                .then_some(())?;
        }
        Some(values)
    }
}

fn holds(stream: &[u8], checksums: &ArrayRef, block: usize) -> bool {
    let expected = checksums.as_primitive_opt::<UInt32Type>().and_then(|it| it.values().get(block));
    let bytes = stream.chunks(BLOCK_BYTES).nth(block);
    bytes.zip(expected).is_some_and(|(bytes, &expected)| crc32fast::hash(bytes) == expected)
}

/// The addresses of all that `values`, which have one width, are read from.
fn spans(values: &dyn Array) -> Vec<Range<usize>> {
    let mut spans = match values.as_fixed_size_list_opt() {
        Some(lists) => spans(lists.values()),
        None => values.to_data().buffers().iter().map(|it| addresses(it)).collect(),
    };
    spans.extend(values.nulls().map(|nulls| {
        addresses(&nulls.validity()[nulls.offset() / 8..(nulls.offset() + nulls.len()).div_ceil(8)])
    }));
    spans
}
