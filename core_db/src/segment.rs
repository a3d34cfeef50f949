use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

/// Names a segment's contents for good: a catalog never gives the same id twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SegmentId(pub(crate) u64);

/// Some rows of a table, which never change.
#[derive(Debug)]
pub struct Segment {
    id: SegmentId,
    rows: RecordBatch,
    /// Where each column of floats, vectors or matrices keeps its numbers.
    float_addresses: Vec<Range<usize>>,
}

impl Segment {
    pub(crate) fn new(id: SegmentId, rows: RecordBatch) -> Self {
        let float_addresses =
            rows.columns().iter().filter_map(|column| float_addresses(column)).collect();
        Self { id, rows, float_addresses }
    }

    /// The name of these rows.
    pub fn id(&self) -> SegmentId {
        self.id
    }

    /// The rows.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// Whether `floats` is this segment's own memory, and not a copy.
    pub(crate) fn holds(&self, floats: &[u8]) -> bool {
        let wanted = addresses(floats);
        self.float_addresses.iter().any(|own| own.start <= wanted.start && wanted.end <= own.end)
    }
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

fn float_addresses(column: &dyn Array) -> Option<Range<usize>> {
    match column.data_type() {
        DataType::Float32 | DataType::Float64 => {
            Some(addresses(column.to_data().buffers().first()?))
        }
        DataType::FixedSizeList(..) => float_addresses(column.as_fixed_size_list().values()),
        DataType::List(_) => float_addresses(column.as_list::<i32>().values()),
        DataType::LargeList(_) => float_addresses(column.as_list::<i64>().values()),
        _ => None,
    }
}
