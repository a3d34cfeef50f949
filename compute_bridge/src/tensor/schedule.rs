//! The rows of a CSR as tasks of bounded length, so that no hub keeps the rest of the GPU waiting.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// The most entries in one task. A longer row is a hub.
pub(crate) const PIECE: usize = 256;

/// Reduce the entries from `begin` up to `end` into `row`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Task {
    begin: u32,
    end: u32,
    row: u32,
    /// What a mean divides its total by.
    divisor: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    /// From the entries of each short row to its output row.
    pub short_rows: Vec<Task>,
    /// From each piece of a hub to a partial row of its own.
    pub pieces: Vec<Task>,
    /// From the partial rows of each hub to its output row.
    pub hubs: Vec<Task>,
}

/// The tasks that some rows need, as positions in a [`Schedule`].
pub(crate) struct Share {
    pub short_rows: Range<usize>,
    pub pieces: Range<usize>,
    pub hubs: Range<usize>,
}

impl Schedule {
    pub fn new(offsets: &[u32]) -> Self {
        let mut schedule =
            Self { short_rows: Vec::with_capacity(offsets.len()), ..Self::default() };
        for (row, bounds) in (0..).zip(offsets.windows(2)) {
            let (begin, end) = (bounds[0], bounds[1]);
            let divisor = (end - begin).max(1);

            if (end - begin) as usize <= PIECE {
                schedule.short_rows.push(Task { begin, end, row, divisor });
                continue;
            }
            let first_piece = schedule.pieces.len() as u32;
            let pieces = (first_piece..).zip((begin..end).step_by(PIECE));
            schedule.pieces.extend(pieces.map(|(row, begin)| Task {
                begin,
                end: end.min(begin.saturating_add(PIECE as u32)),
                row,
                divisor: 1,
            }));
            schedule.hubs.push(Task {
                begin: first_piece,
                end: schedule.pieces.len() as u32,
                row,
                divisor,
            });
        }
        schedule
    }

    pub fn share(&self, rows: &Range<usize>) -> Share {
        let within = |tasks: &[Task]| {
            let before = |row: usize| tasks.partition_point(|task| (task.row as usize) < row);
            before(rows.start)..before(rows.end)
        };
        let hubs = within(&self.hubs);
        let first_piece =
            |hub: usize| self.hubs.get(hub).map_or(self.pieces.len(), |task| task.begin as usize);
        Share {
            short_rows: within(&self.short_rows),
            pieces: first_piece(hubs.start)..first_piece(hubs.end),
            hubs,
        }
    }
}
