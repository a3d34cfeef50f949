//! The held side of a join: its rows, and for each key a chain of those that have it.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use datafusion::arrow::array::{Array, Int64Array, RecordBatch};
use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::MemoryReservation;
use foldhash::quality::RandomState;
use rayon::prelude::*;

/// The end of a chain, and the slot of a NULL.
pub(super) const END: u32 = u32::MAX;
/// Keys index the slots themselves if that needs no more than this many for each row.
const MOST_SLOTS_PER_ROW: u64 = 4;
/// Slots are numbered with u32.
const MOST_ROWS: usize = 1 << 30;
const ROWS_PER_TASK: usize = 1 << 15;

enum Addressing {
    /// The keys count up from this one, so each is the number of its row, and there are no slots.
    Counting(i64),
    /// From the lowest key.
    Direct(i64),
    /// The number of slots is a power of two.
    Hashed(RandomState),
}

pub(super) struct Table {
    pub rows: RecordBatch,
    keys: Int64Array,
    addressing: Addressing,
    /// The first row of each slot, and the next of each row. A chain rises, so results repeat.
    heads: Vec<u32>,
    /// There are none if each chain is one row.
    links: Vec<AtomicU32>,
    /// For each row, if an outer join keeps them.
    pub is_matched: Vec<AtomicBool>,
}

impl Table {
    /// Runs on the current rayon pool.
    pub fn new(
        rows: RecordBatch,
        keys: Int64Array,
        is_kept: bool,
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let len = keys.len();
        if len >= MOST_ROWS {
            return resources_err!("both sides of a join have {MOST_ROWS} rows or more");
        }
        memory.try_grow(len * usize::from(is_kept))?;
        let is_matched =
            Vec::from_iter((0..len * usize::from(is_kept)).map(|_| AtomicBool::new(false)));
        if let Some(first) = first_of_count(&keys) {
            let (heads, links) = Default::default();
            return Ok(Self {
                rows,
                keys,
                addressing: Addressing::Counting(first),
                heads,
                links,
                is_matched,
            });
        }
        let each_row = || (0..len).into_par_iter().with_min_len(ROWS_PER_TASK);
        // Whatever lies under a NULL can only widen the range.
        let range = |keys: &[i64]| {
            keys.iter().fold((i64::MAX, i64::MIN), |(a, b), &it| (a.min(it), b.max(it)))
        };
        let ranges = keys.values().par_chunks(ROWS_PER_TASK).map(range);
        let (addressing, slots) = match ranges.reduce_with(|a, b| (a.0.min(b.0), a.1.max(b.1))) {
            Some((low, high)) if high.abs_diff(low) / MOST_SLOTS_PER_ROW < len as u64 => {
                (Addressing::Direct(low), high.abs_diff(low) as usize + 1)
            }
            _ => (Addressing::Hashed(RandomState::default()), (2 * len).next_power_of_two()),
        };
        memory.try_grow((slots + 2 * len) * size_of::<u32>())?;

        let slot = |row| {
            if keys.is_valid(row) { addressing.slot(keys.value(row), slots) as u32 } else { END }
        };
        let slot_of_row: Vec<_> = each_row().map(slot).collect();
        let mut links: Vec<_> = each_row().map(|_| AtomicU32::new(END)).collect();
        let mut heads: Vec<_> =
            rayon::iter::repeat_n(END, slots).with_min_len(ROWS_PER_TASK).collect();
        // Each thread reads all rows, and links those of its own slots.
        let band = slots.div_ceil(rayon::current_num_threads()).max(ROWS_PER_TASK);
        heads.par_chunks_mut(band).enumerate().for_each(|(number, heads)| {
            for (row, &slot) in slot_of_row.iter().enumerate().rev() {
                if let Some(head) = heads.get_mut((slot as usize).wrapping_sub(number * band)) {
                    match std::mem::replace(head, row as u32) {
                        END => {}
                        later => links[row].store(later, Relaxed),
                    }
                }
            }
        });
        memory.shrink(size_of_val(&slot_of_row[..]));
        if links.par_chunks(ROWS_PER_TASK).all(|own| own.iter().all(|it| it.load(Relaxed) == END)) {
            memory.shrink(size_of_val(&std::mem::take(&mut links)[..]));
        }
        Ok(Self { rows, keys, addressing, heads, links, is_matched })
    }

    /// Whether it is known that no key has two rows.
    pub fn is_unique(&self) -> bool {
        self.links.is_empty()
    }

    /// Notes that `row` has a match, if an outer join asks.
    #[inline]
    pub fn mark(&self, row: u32) {
        // Looking first spares most writes, and with them the fight over cache lines.
        if let Some(mark) = self.is_matched.get(row as usize).filter(|it| !it.load(Relaxed)) {
            mark.store(true, Relaxed);
        }
    }

    /// The first row that has `key`.
    #[inline]
    pub fn first(&self, key: i64) -> u32 {
        let slot = self.addressing.slot(key, self.heads.len());
        match self.addressing {
            Addressing::Counting(_) if slot < self.keys.len() => slot as u32,
            _ => self.onwards(self.heads.get(slot).copied().unwrap_or(END), key),
        }
    }

    /// The next row that has the `key` of `row`.
    #[inline]
    pub fn next(&self, row: u32, key: i64) -> u32 {
        self.onwards(self.link(row), key)
    }

    #[inline]
    fn link(&self, row: u32) -> u32 {
        self.links.get(row as usize).map_or(END, |it| it.load(Relaxed))
    }

    #[inline]
    fn onwards(&self, mut row: u32, key: i64) -> u32 {
        if let Addressing::Hashed(_) = self.addressing {
            while row != END && self.keys.value(row as usize) != key {
                row = self.link(row);
            }
        }
        row
    }
}

/// The first of `keys`, if each other is one more than the last.
fn first_of_count(keys: &Int64Array) -> Option<i64> {
    let first = *keys.values().first().filter(|_| keys.null_count() == 0)?;
    let counts = |(task, keys): (usize, &[i64])| {
        let rows = (task * ROWS_PER_TASK) as i64..;
        keys.iter().zip(rows).fold(true, |all, (key, row)| all & (key.wrapping_sub(first) == row))
    };
    keys.values().par_chunks(ROWS_PER_TASK).enumerate().all(counts).then_some(first)
}

impl Addressing {
    /// It is past the last slot for a key that is out of range.
    #[inline]
    fn slot(&self, key: i64, slots: usize) -> usize {
        match self {
            Self::Counting(lowest) | Self::Direct(lowest) => key.wrapping_sub(*lowest) as usize,
            Self::Hashed(hasher) => hasher.hash_one(key) as usize & (slots - 1),
        }
    }
}
