//! Numbers the distinct keys of a column.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use super::sort::sorted;
use super::{Key, Keys, check_limit};
use crate::tensor::error::Result;

/// The code of a NULL.
pub const NO_CODE: u32 = u32::MAX;

/// Integer keys index a table if it needs no more than this many slots for each row.
const MOST_SLOTS_PER_ROW: u64 = 4;
const ROWS_PER_TASK: usize = 1 << 14;

/// Codes count from 0 in the order of keys.
#[derive(Debug, Default)]
pub struct Codes {
    /// The code of each row.
    pub of_row: Vec<u32>,
    /// The first row of each code.
    pub first_rows: Vec<u32>,
}

impl Codes {
    /// Runs on the current rayon pool.
    pub fn new<K: Key>(keys: Keys<impl Fn(usize) -> Option<K> + Sync>) -> Result<Self> {
        Self::admitted(keys, |_| Ok(()))
    }

    /// Like [`Self::new`], if `admit` grants the bytes that it needs beside the code of each row.
    pub fn admitted<K: Key>(
        keys: Keys<impl Fn(usize) -> Option<K> + Sync>,
        admit: impl Fn(usize) -> Result<()>,
    ) -> Result<Self> {
        check_limit(keys.len)?;
        let integer = |row| (keys.at)(row)?.as_integer();
        let widest = |a: (i64, i64), b: (i64, i64)| (a.0.min(b.0), a.1.max(b.1));
        Ok(match rows(keys.len).filter_map(integer).map(|key| (key, key)).reduce_with(widest) {
            Some((lowest, highest))
                if highest.abs_diff(lowest) / MOST_SLOTS_PER_ROW < keys.len as u64 =>
            {
                let slot = |row| Some(integer(row)?.abs_diff(lowest) as usize);
                let slots = highest.abs_diff(lowest) as usize + 1;
                admit((slots + slots.min(keys.len)) * size_of::<u32>())?;
                Self::by_table(keys.len, slots, slot)
            }
            _ => Self::by_hashing(&keys, admit)?,
        })
    }

    fn by_table(len: usize, slots: usize, slot: impl Fn(usize) -> Option<usize> + Sync) -> Self {
        let firsts: Vec<_> = rows(slots).map(|_| AtomicU32::new(NO_CODE)).collect();
        rows(len).for_each(|row| {
            // Looking first spares most writes, and with them the fight over cache lines.
            if let Some(first) =
                slot(row).map(|slot| &firsts[slot]).filter(|first| first.load(Relaxed) > row as u32)
            {
                first.fetch_min(row as u32, Relaxed);
            }
        });
        let mut first_rows = Vec::new();
        let code = |first: AtomicU32| {
            let code = first_rows.len() as u32;
            first_rows.extend(Some(first.into_inner()).filter(|&first| first != NO_CODE));
            code
        };
        let codes: Vec<u32> = firsts.into_iter().map(code).collect();
        Self {
            of_row: rows(len).map(|row| slot(row).map_or(NO_CODE, |slot| codes[slot])).collect(),
            first_rows,
        }
    }

    /// Only the distinct keys are sorted.
    fn by_hashing<K: Key>(
        keys: &Keys<impl Fn(usize) -> Option<K> + Sync>,
        admit: impl Fn(usize) -> Result<()>,
    ) -> Result<Self> {
        let slots = (keys.len + keys.len / 2 + 1).min(NO_CODE as usize);
        admit(slots * size_of::<u32>())?;
        // A slot holds the first row of its key, and in the end its code.
        let table: Vec<_> = rows(slots).map(|_| AtomicU32::new(NO_CODE)).collect();
        let hasher = foldhash::quality::RandomState::default();
        let claim = |row: usize| {
            let key = (keys.at)(row)?;
            let start = (((hasher.hash_one(key) >> 32) * slots as u64) >> 32) as usize;
            (start..slots).chain(0..start).find(|&slot| {
                let take = |held| (held == NO_CODE).then_some(row as u32);
                let Err(held) = table[slot].fetch_update(Relaxed, Relaxed, take) else {
                    return true;
                };
                let is_own = (keys.at)(held as usize) == Some(key);
                if is_own && held > row as u32 {
                    table[slot].fetch_min(row as u32, Relaxed);
                }
                is_own
            })
        };
        let mut of_row: Vec<_> =
            rows(keys.len).map(|row| claim(row).map_or(NO_CODE, |it| it as u32)).collect();
        let held = |slot: u32| table.get(slot as usize).map_or(NO_CODE, |it| it.load(Relaxed));
        let is_first = |&row: &u32| held(of_row[row as usize]) == row;
        let mut first_rows: Vec<_> =
            rows(keys.len).map(|row| row as u32).filter(is_first).collect();

        admit(first_rows.len() * (size_of::<(Option<K>, u32)>() + size_of::<u32>()))?;
        let order =
            sorted(first_rows.len(), |at| ((keys.at)(first_rows[at] as usize), first_rows[at]));
        rows(order.len()).zip(&mut first_rows).for_each(|(code, first)| {
            *first = order[code].1;
            table[of_row[*first as usize] as usize].store(code as u32, Relaxed);
        });
        of_row.par_iter_mut().with_min_len(ROWS_PER_TASK).for_each(|it| *it = held(*it));
        Ok(Self { of_row, first_rows })
    }
}

fn rows(len: usize) -> impl IndexedParallelIterator<Item = usize> {
    (0..len).into_par_iter().with_min_len(ROWS_PER_TASK)
}
