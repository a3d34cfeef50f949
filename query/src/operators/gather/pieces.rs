//! Cuts what is split into pieces, whatever the number of workers.

use std::hash::Hash;
use std::ops::Range;

use compute_bridge::steps;
use core_db::ZONE_ROWS;
use datafusion::common::Result;

use super::{Fragment, Split};
use crate::cluster::Piece;
use crate::exprs::BUCKETS;
use crate::runtime::Execution;

/// Half of this to all of it, unless there are more segments or files. Loads differ by one piece.
const PIECES: usize = 512;
/// The same for a result that keeps its order, where each piece is a task.
const ORDERED_PIECES: usize = 64;
/// Only to have about this many is a zone cut, whose rows a worker then picks one by one.
const FEWEST_PIECES: usize = 16;

/// At least one, so that an aggregate of no rows has its row.
pub(super) fn of(fragment: &Fragment, execution: &Execution) -> Result<Vec<Piece>> {
    // A power of two changes only when the whole has doubled.
    let share = |whole: usize, parts: usize| whole.div_ceil(parts).next_power_of_two();
    let (mut pieces, keeps_order) = (Vec::new(), fragment.keeps_order);
    let count = if keeps_order { ORDERED_PIECES } else { PIECES };
    match &fragment.split {
        Split::Rows(name) => {
            let table = execution.table(name)?;
            let step =
                share(table.end(), count).max(ZONE_ROWS.min(share(table.end(), FEWEST_PIECES)));
            for (segment, start) in table.segments().iter().zip(table.starts()) {
                pieces.extend(cut(
                    segment.identity(),
                    start..start + segment.rows(),
                    step,
                    keeps_order,
                ));
            }
        }
        Split::Files(number) => {
            let files = &fragment.files[*number];
            let step = share(files.spans().map(|(_, span)| span.len()).sum(), count);
            pieces.extend(
                files.spans().flat_map(|(file, span)| cut(file.path(), span, step, keeps_order)),
            );
        }
        Split::Keys => pieces.extend(cut((), 0..BUCKETS, 1, true)),
    }
    pieces.extend(pieces.is_empty().then(|| Piece::new((), 0..0)));
    Ok(pieces)
}

/// Unless they `scatter`, the pieces seek the same worker: a search holds the whole of each segment that it touches.
fn cut(
    identity: impl Hash + Copy,
    span: Range<usize>,
    step: usize,
    scatter: bool,
) -> impl Iterator<Item = Piece> {
    steps(span.len(), step).map(move |part| {
        Piece::new(
            (identity, scatter.then_some(part.start)),
            span.start + part.start..span.start + part.end,
        )
    })
}
