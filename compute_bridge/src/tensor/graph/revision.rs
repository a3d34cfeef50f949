//! Adds a few entries to a sorted sparse matrix, and removes a few, without sorting the others again.

use std::ops::Range;

use itertools::Itertools;
use rayon::prelude::*;

use super::{NO_CODE, check_limit, pieces};
use crate::tensor::{Csr, Element, Error, Result, steps};

const ROWS_PER_TASK: usize = 1 << 10;

impl<T: Element> Csr<T> {
    /// What [`Self::sorted`] would make of the entries of the first matrix and the second, less those
    /// of the third. All three come from it. For each row of the result, `rows` has its row in each
    /// of them, or [`NO_CODE`]. Runs on the current rayon pool.
    #[doc(hidden)]
    pub fn revised(parts: [&Self; 3], rows: &[[u32; 3]]) -> Result<Self> {
        let [old, added, removed] = parts;
        let misfit = || Error::Invalid("a change does not fit its matrix".into());
        let spans = |row: &[u32; 3]| {
            [0, 1, 2].map(|at| match row[at] {
                NO_CODE => 0..0,
                own => parts[at].entries_of(own as usize),
            })
        };
        let (mut offsets, mut entries) = (vec![0], 0);
        for [old, added, removed] in rows.iter().map(spans) {
            entries += (old.len() + added.len()).checked_sub(removed.len()).ok_or_else(misfit)?;
            offsets.push(entries as u32);
        }
        check_limit(entries)?;
        let weight_len = |len: usize| if old.weights.is_some() { len } else { 0 };
        let (mut columns, mut weights) = (vec![0; entries], vec![T::zero(); weight_len(entries)]);
        let tasks = Vec::from_iter(steps(rows.len(), ROWS_PER_TASK));
        let len_of = |rows: &Range<usize>| (offsets[rows.end] - offsets[rows.start]) as usize;
        let places = pieces(&mut columns, tasks.iter().map(len_of))
            .into_par_iter()
            .zip(pieces(&mut weights, tasks.iter().map(len_of).map(weight_len)));
        places.zip(&tasks).try_for_each(|((mut columns, mut weights), own)| {
            for row in own.clone() {
                let len = len_of(&(row..row + 1));
                let columns = columns.split_off_mut(..len).ok_or_else(misfit)?;
                let weights = weights.split_off_mut(..weight_len(len)).ok_or_else(misfit)?;
                let [kept, new, gone] = spans(&rows[row]);
                if new.is_empty() && gone.is_empty() {
                    old.weights.iter().for_each(|all| weights.copy_from_slice(&all[kept.clone()]));
                    columns.copy_from_slice(&old.columns[kept]);
                    continue;
                }
                let mut gone = removed.keyed(gone).peekable();
                let all = old.keyed(kept).merge_by(added.keyed(new), |a, b| a.0 <= b.0);
                let left = all.filter(|(key, _)| gone.next_if(|it| it.0 == *key).is_none());
                for (at, ((column, _), weight)) in left.enumerate() {
                    *columns.get_mut(at).ok_or_else(misfit)? = column;
                    weights.get_mut(at).into_iter().for_each(|slot| *slot = weight);
                }
            }
            Ok(())
        })?;
        Self::new(offsets, columns, old.weights.is_some().then_some(weights), old.column_count)
    }

    /// What each of `entries` is sorted by, and its weight.
    fn keyed(&self, entries: Range<usize>) -> impl Iterator<Item = ((u32, u64), T)> {
        entries.map(|at| ((self.columns[at], self.weight(at).widened().to_bits()), self.weight(at)))
    }
}
