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

/// Half of this to all of it, unless there are more segments or files. That is enough to even out the
/// loads, and few enough that a kernel finds long runs of rows.
const PIECES: usize = 64;
/// Only to have about this many is a zone cut, whose rows a worker then picks one by one.
const FEWEST_PIECES: usize = 16;

/// At least one, so that an aggregate of no rows has its row.
pub(super) fn of(fragment: &Fragment, execution: &Execution) -> Result<Vec<Piece>> {
    // A power of two changes only when the whole has doubled.
    let share = |whole: usize, parts: usize| whole.div_ceil(parts).next_power_of_two();
    let mut pieces = Vec::new();
    match &fragment.split {
        Split::Rows(name) => {
            let table = execution.table(name)?;
            let step =
                share(table.end(), PIECES).max(ZONE_ROWS.min(share(table.end(), FEWEST_PIECES)));
            for (segment, start) in table.segments().iter().zip(table.starts()) {
                pieces.extend(cut(segment.identity(), start..start + segment.rows(), step));
            }
        }
        Split::Files(number) => {
            let files = &fragment.files[*number];
            let step = share(files.spans().map(|(_, span)| span.len()).sum(), PIECES);
            pieces.extend(files.spans().flat_map(|(file, span)| cut(file.path(), span, step)));
        }
        Split::Keys => pieces.extend(cut((), 0..BUCKETS, 1)),
    }
    pieces.extend(pieces.is_empty().then(|| Piece::new((), 0..0)));
    Ok(pieces)
}

fn cut(identity: impl Hash + Copy, span: Range<usize>, step: usize) -> impl Iterator<Item = Piece> {
    steps(span.len(), step).map(move |part| {
        Piece::new((identity, part.start), span.start + part.start..span.start + part.end)
    })
}
