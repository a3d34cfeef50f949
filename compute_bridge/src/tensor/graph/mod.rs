//! From columns of keys to sparse matrices.

mod codes;
mod entries;
mod partition;
mod revision;
mod sort;

use rayon::prelude::*;

pub use self::codes::{Codes, NO_CODE};
use self::partition::ITEMS_PER_TASK;
pub(crate) use self::partition::Partition;
pub(crate) use self::sort::sorted;
use super::error::{Error, Result};

/// Rows are numbered with u32.
const MOST_ROWS: usize = NO_CODE as usize - 1;

/// What rows are joined and grouped by.
pub trait Key: Copy + Ord + std::hash::Hash + Send + Sync {
    /// The key as a number in the same order, which lets close keys index a table.
    fn as_integer(self) -> Option<i64>;
}

impl Key for i64 {
    fn as_integer(self) -> Option<i64> {
        Some(self)
    }
}

impl Key for &[u8] {
    fn as_integer(self) -> Option<i64> {
        None
    }
}

/// A column of `len` keys, some of which may be NULL.
pub struct Keys<F> {
    /// The number of rows.
    pub len: usize,
    /// Gives the key of a row.
    pub at: F,
}

pub(crate) fn check_limit(rows: usize) -> Result<()> {
    if rows > MOST_ROWS {
        return Err(Error::TooLarge(format!(
            "a graph of {rows} rows is past the limit of {MOST_ROWS}"
        )));
    }
    Ok(())
}

/// Cuts `values` into consecutive slices of the given lengths.
pub(crate) fn pieces<T>(mut values: &mut [T], lens: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lens.map(|len| values.split_off_mut(..len).unwrap_or_default()).collect()
}

/// Unlike `concat`, it copies on all threads of the current rayon pool.
pub fn concatenated<T: Copy + Send + Sync>(parts: &[impl AsRef<[T]> + Sync]) -> Vec<T> {
    let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
    let lens = parts.iter().map(|part| part.len());
    let len = lens.clone().sum();
    let mut all = Vec::with_capacity(len);
    let places = pieces(&mut all.spare_capacity_mut()[..len], lens);
    places.into_par_iter().zip(&parts).for_each(|(place, part)| {
        let chunks = place.par_chunks_mut(ITEMS_PER_TASK).zip(part.par_chunks(ITEMS_PER_TASK));
        chunks.for_each(|(to, from)| _ = to.write_copy_of_slice(from));
    });
    // SAFETY: the places cover the first `len` items, and each was filled from a part of its own length.
    unsafe { all.set_len(len) };
    all
}
