//! Sparse matrices from lists of entries, by a counting sort in two steps: into blocks of rows, and then
//! within each block, which fits the cache. All of it runs on the current rayon pool.

use bytemuck::Zeroable;
use rayon::prelude::*;

use super::partition::Partition;
use super::{NO_CODE, check_limit, pieces};
use crate::tensor::{Csr, Element, Error, Result};

/// Enough that the one with the hubs is a small part of the work.
const MOST_BLOCKS: usize = 1024;
const ENTRIES_PER_BLOCK: usize = 1 << 13;
/// A longer row is sorted by all threads.
const LONG_ROW: usize = 1 << 16;

impl<T: Element> Csr<T> {
    /// A row for each of `count` groups, with its positions in `groups`, in order.
    #[doc(hidden)]
    pub fn grouping(groups: &[u32], count: usize) -> Self {
        let len = groups.len() as u32;
        let (offsets, positions, _) = match count {
            1 if !groups.contains(&NO_CODE) => (vec![0, len], (0..len).collect(), Vec::new()),
            _ => by_row(count, groups, |at| at as u32, |_| (), |_| {}),
        };
        Self::trusted(offsets, positions, None, groups.len())
    }

    /// The matrix of `shape` with an entry at each `rows[i]`, `columns[i]` that has a `weight`.
    /// The entries of a row keep their order.
    #[doc(hidden)]
    pub fn from_entries(
        shape: (usize, usize),
        rows: &[u32],
        columns: &[u32],
        weight: impl Fn(usize) -> Option<T> + Sync,
    ) -> Result<Self> {
        check(shape.0, rows, [columns.len()])?;
        let kept = |(at, &row): (usize, &u32)| weight(at).map_or(NO_CODE, |_| row);
        let rows: Vec<u32> = rows.par_iter().enumerate().map(kept).collect();
        let weight = |at| weight(at).unwrap_or(T::zero());
        let (offsets, columns, weights) = by_row(shape.0, &rows, |at| columns[at], weight, |_| {});
        Self::new(offsets, columns, Some(weights), shape.1)
    }

    /// The matrix of `shape` with an entry at each `rows[i]`, `columns[i]`, unless that row is [`NO_CODE`].
    /// Its entries are sorted, so that sums have the same bits in whatever order they came.
    #[doc(hidden)]
    pub fn sorted(
        shape: (usize, usize),
        rows: &[u32],
        columns: &[u32],
        weights: Option<&[T]>,
    ) -> Result<Self> {
        check(shape.0, rows, [columns.len(), weights.map_or(rows.len(), <[T]>::len)])?;
        let column = |at: usize| columns[at];
        let Some(weights) = weights else {
            let order = |row: &mut [(u32, ())]| sort(row, |(column, ())| *column);
            let (offsets, columns, _) = by_row(shape.0, rows, column, |_| (), order);
            return Self::new(offsets, columns, None, shape.1);
        };
        let order =
            |row: &mut [(u32, T)]| sort(row, |(column, it)| (*column, it.widened().to_bits()));
        let (offsets, columns, weights) = by_row(shape.0, rows, column, |at| weights[at], order);
        Self::new(offsets, columns, Some(weights), shape.1)
    }

    /// What [`Self::sorted`] holds beside its result, for rows of like lengths.
    #[doc(hidden)]
    pub fn sorting_bytes(rows: usize, entries: usize) -> usize {
        let in_hand =
            entries.div_ceil(rows.clamp(1, MOST_BLOCKS / 2)) * rayon::current_num_threads();
        entries * (size_of::<u16>() + size_of::<u32>())
            + in_hand.min(entries) * size_of::<(u32, T)>()
    }
}

fn check<const N: usize>(row_count: usize, rows: &[u32], other_lens: [usize; N]) -> Result<()> {
    check_limit(rows.len())?;
    let is_outside = |&row: &u32| row != NO_CODE && row as usize >= row_count;
    let is_wrong = |rows: &[u32]| rows.iter().any(is_outside);
    if other_lens != [rows.len(); N] || rows.par_chunks(ENTRIES_PER_BLOCK).any(is_wrong) {
        return Err(Error::Invalid(
            "each entry needs a column, and a row within the matrix".into(),
        ));
    }
    Ok(())
}

fn sort<E: Send, K: Ord>(row: &mut [E], key: impl Fn(&E) -> K + Sync) {
    if row.len() > LONG_ROW {
        row.par_sort_unstable_by_key(key)
    } else {
        row.sort_unstable_by_key(key)
    }
}

/// The offsets, the columns and the weights. `order` gets each row's entries in the order that they came in.
fn by_row<W: Copy + Zeroable + Send + Sync>(
    row_count: usize,
    rows: &[u32],
    column: impl Fn(usize) -> u32 + Sync,
    weight: impl Fn(usize) -> W + Sync,
    order: impl Fn(&mut [(u32, W)]) + Sync,
) -> (Vec<u32>, Vec<u32>, Vec<W>) {
    let blocks = (rows.len() / ENTRIES_PER_BLOCK).clamp(1, MOST_BLOCKS);
    let block_len = row_count.div_ceil(blocks).next_power_of_two();
    let (shift, mask) = (block_len.ilog2(), block_len - 1);
    let block_of = |at: usize| (rows[at] != NO_CODE).then(|| rows[at] as usize >> shift);
    let partition = Partition::new(rows.len(), row_count.div_ceil(block_len), block_of);
    let mut own_rows = partition.arranged(|at| (rows[at] as usize & mask) as u32);
    let (mut columns, mut weights) = (partition.arranged(column), partition.arranged(weight));

    let lens = || partition.lens.iter().copied();
    let starts =
        Vec::from_iter(lens().scan(0, |next, len| Some(std::mem::replace(next, *next + len))));
    let mut offsets = vec![0; row_count + 1];
    let entries =
        (pieces(&mut own_rows, lens()), pieces(&mut columns, lens()), pieces(&mut weights, lens()));
    let blocks = (offsets[1..].par_chunks_mut(block_len), starts, entries).into_par_iter();
    blocks.with_max_len(1).for_each(|(ends, start, (rows, columns, weights))| {
        rows.iter().for_each(|&row| ends[row as usize] += 1);
        ends.iter_mut().fold(0, |next, slot| next + std::mem::replace(slot, next));
        let mut cells = vec![(0, W::zeroed()); rows.len()];
        for ((&row, &column), &weight) in rows.iter().zip(&*columns).zip(&*weights) {
            cells[ends[row as usize] as usize] = (column, weight);
            ends[row as usize] += 1;
        }
        let mut begin = 0;
        for end in ends {
            order(&mut cells[std::mem::replace(&mut begin, *end as usize)..*end as usize]);
            *end += start as u32;
        }
        for ((column, weight), cell) in columns.iter_mut().zip(weights).zip(cells) {
            (*column, *weight) = cell;
        }
    });
    (offsets, columns, weights)
}
