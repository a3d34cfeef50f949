//! Merges small neighbouring segments, so that many small writes scan like one large one.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use arrow_select::concat::concat_batches;

use crate::{Result, Segment, Store};

/// A larger segment is never merged, which bounds the pause that a small write can meet.
const SMALL_SEGMENT_BYTES: usize = 8 << 20;

/// Neighbours that will be one segment.
struct Run {
    positions: Range<usize>,
    rows: usize,
    bytes: usize,
}

/// Segments merge like the carries of a binary counter, so `n` single-row writes leave about
/// log `n` segments and copy each row about log `n` times. The rows keep their order.
pub(crate) fn compact(
    store: &Store,
    schema: &SchemaRef,
    segments: &[Arc<Segment>],
) -> Result<Vec<Arc<Segment>>> {
    let mut runs = Vec::<Run>::new();
    for (position, segment) in segments.iter().enumerate() {
        let mut run =
            Run { positions: position..position + 1, rows: segment.rows(), bytes: segment.bytes() };
        while let Some(earlier) = runs.pop_if(|earlier| {
            earlier.rows < 2 * run.rows && earlier.bytes.max(run.bytes) < SMALL_SEGMENT_BYTES
        }) {
            run.positions.start = earlier.positions.start;
            run.rows += earlier.rows;
            run.bytes += earlier.bytes;
        }
        runs.push(run);
    }
    let mut merged = Vec::new();
    for run in runs {
        let first = &segments[run.positions.start];
        let rest = &segments[run.positions.start + 1..run.positions.end];
        match (!rest.is_empty()).then(|| joined(schema, &segments[run.positions])) {
            Some(Ok(rows)) => merged.push(store.segment(&rows)?),
            // Damage is reported to those who read the rows, and not to those who add others.
            _ => merged.extend([first.clone()].into_iter().chain(compact(store, schema, rest)?)),
        }
    }
    Ok(merged)
}

fn joined(schema: &SchemaRef, segments: &[Arc<Segment>]) -> Result<RecordBatch> {
    let batches = segments.iter().map(|segment| segment.batch(schema));
    Ok(concat_batches(schema, &batches.collect::<Result<Vec<_>>>()?)?)
}
