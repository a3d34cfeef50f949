//! A scatter on the CPU. Each task computes the rows of a few groups into a tile, and reduces them there.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::Scatter;
use crate::backend::Throttle;
use crate::ops::map::{Map, Scratch, Source};
use crate::ops::spmm::Reduce;
use crate::tensor::Element;

/// A tile of this many values fits the second-level cache.
const TILE_VALUES: usize = 1 << 15;

impl<T: Element> Scatter<'_, T> {
    /// A narrow row costs about as much to find as a few values do to compute.
    fn tile_rows(&self) -> usize {
        TILE_VALUES.div_ceil(self.rows.width().max(8))
    }

    pub(super) fn reduce_groups(
        &self,
        throttle: &Throttle<'_>,
        groups: Range<usize>,
        out: &mut [T],
    ) {
        let (entries, width) = (self.groups.entries(&groups), self.rows.width());
        if groups.len() == 1 {
            return self.reduce_one(throttle, entries, out);
        } else if entries.len() + groups.len() > self.tile_rows() {
            let (front, back) = self.groups.halve(&groups);
            let (front_out, back_out) = out.split_at_mut(front.len() * width);
            rayon::join(
                || self.reduce_groups(throttle, front, front_out),
                || self.reduce_groups(throttle, back, back_out),
            );
            return;
        }
        throttle.chunk(|| {
            let tile = self.tile(entries);
            let mut rest = &tile[..];
            for (group, out) in groups.zip(out.chunks_exact_mut(width)) {
                let len = self.groups.entries_of(group).len() * width;
                self.fold(rest.split_off(..len).unwrap_or_default(), out);
            }
        });
    }

    /// A large group is halved whatever the number of threads, so that its bits never vary.
    fn reduce_one(&self, throttle: &Throttle<'_>, entries: Range<usize>, out: &mut [T]) {
        if entries.len() <= self.tile_rows() {
            throttle.chunk(|| self.fold(&self.tile(entries), out));
            return;
        }
        let (middle, mut halves) =
            (entries.start.midpoint(entries.end), vec![T::zero(); 2 * out.len()]);
        let (front, back) = halves.split_at_mut(out.len());
        rayon::join(
            || self.reduce_one(throttle, entries.start..middle, front),
            || self.reduce_one(throttle, middle..entries.end, back),
        );
        self.fold(&halves, out);
    }

    /// The rows that `entries` name, end to end.
    fn tile(&self, entries: Range<usize>) -> Vec<T> {
        let (rows, owner) = (&self.groups.columns[entries], &self.groups.owner);
        let composed = |source: &Source<'_>| {
            source
                .index
                .map(|(index, _)| Vec::from_iter(rows.iter().map(|&row| index[row as usize])))
        };
        let indexes = Vec::from_iter(self.rows.sources.iter().map(composed));
        let sources = self.rows.sources.iter().zip(&indexes).map(|(source, index)| {
            let index = index.as_deref().or(source.is_aligned().then_some(rows));
            Source { index: index.map(|index| (index, owner)), ..*source }
        });
        let mut tile = vec![T::zero(); rows.len() * self.rows.width()];
        if !tile.is_empty() {
            let map = Map::<T>::new(self.rows.formula, sources.collect(), rows.len());
            map.compute_alone(&mut Scratch::default(), cast_slice_mut(&mut tile));
        }
        tile
    }

    fn fold(&self, rows: &[T], out: &mut [T]) {
        out.fill(if rows.is_empty() { T::zero() } else { self.reduce.identity() });
        for row in rows.chunks_exact(out.len()) {
            let pairs = out.iter_mut().zip(row);
            // A sum gets a loop of its own, without branches.
            match self.reduce {
                Reduce::Sum => pairs.for_each(|(total, &value)| *total = *total + value),
                other => pairs.for_each(|(best, &value)| *best = other.combine(*best, value)),
            }
        }
        out.iter_mut().for_each(|value| *value = value.canonical());
    }
}
