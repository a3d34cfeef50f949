//! A few long rows over a large dense matrix, as in the mean vector of each class.
//!
//! Row by row, each entry would be on another page of memory. Here the dense rows are read in
//! order, and each is added to results that stay in the cache.

use std::ops::Range;

use super::cpu::finish_row;
use super::{Reduce, Spmm};
use crate::backend::Throttle;
use crate::tensor::{Element, vectorised};

/// A task reads at most this many dense rows, whatever the number of threads, so that the bits never vary.
const TASK_ROWS: usize = 8192;
/// Each task has results of its own, and adds them to another's.
const MOST_ROWS: usize = TASK_ROWS / 8;
const MOST_RESULT_BYTES: usize = 1 << 20;
/// Pages matter only where the dense side is far larger than any cache, and its rows fill a few lines.
const LEAST_DENSE_BYTES: usize = if cfg!(test) { 1 } else { 64 << 20 };
const LEAST_ROW_BYTES: usize = 128;
const PREFETCH_DISTANCE: usize = 4;

pub(super) fn suits<T: Element>(op: &Spmm<'_, T>) -> bool {
    let (csr, row_bytes) = (op.csr, op.width() * size_of::<T>());
    (2..=MOST_ROWS).contains(&csr.rows())
        && row_bytes >= LEAST_ROW_BYTES
        && csr.rows() * op.width() * size_of::<f64>() <= MOST_RESULT_BYTES
        && op.x.rows * row_bytes >= LEAST_DENSE_BYTES
        && (op.x.rows / 4..=op.x.rows * 4).contains(&csr.columns.len())
        && (0..csr.rows()).all(|row| csr.row(row).is_sorted())
}

pub(super) fn multiply<T: Element>(op: &Spmm<'_, T>, throttle: &Throttle<'_>, out: &mut [T]) {
    let mut totals = vec![0.0; out.len()];
    reduce(op, throttle, 0..op.x.rows, &mut totals);
    let rows = totals.chunks(op.width()).zip(out.chunks_mut(op.width()));
    for (len, (totals, out)) in op.csr.row_lens().zip(rows) {
        finish_row(op.reduce, totals, len as usize, out);
    }
}

fn reduce<T: Element>(
    op: &Spmm<'_, T>,
    throttle: &Throttle<'_>,
    sources: Range<usize>,
    out: &mut [f64],
) {
    if sources.len() > TASK_ROWS {
        let (middle, mut back) = (sources.start.midpoint(sources.end), vec![0.0; out.len()]);
        rayon::join(
            || reduce(op, throttle, sources.start..middle, out),
            || reduce(op, throttle, middle..sources.end, &mut back),
        );
        return combine(op.reduce, out, 1.0, &back);
    }
    out.fill(op.reduce.identity());
    throttle.chunk(|| {
        let (entries, width) = (in_order(op, sources), op.width());
        let source = |entry: u32| op.x.row(op.csr.columns[entry as usize] as usize);
        for (at, &(row, entry)) in entries.iter().enumerate() {
            if let Some(&(_, ahead)) = entries.get(at + PREFETCH_DISTANCE) {
                platform::prefetch(source(ahead));
            }
            let totals = &mut out[row as usize * width..][..width];
            combine(op.reduce, totals, op.csr.weight(entry as usize), source(entry));
        }
    });
}

/// The entries whose columns are among `sources`, each after its row, by a counting sort of those columns.
fn in_order<T: Element>(op: &Spmm<'_, T>, sources: Range<usize>) -> Vec<(u32, u32)> {
    let csr = op.csr;
    let within = |row: usize| {
        let before = |end| csr.row(row).partition_point(|&it| (it as usize) < end);
        let first = csr.entries_of(row).start;
        first + before(sources.start)..first + before(sources.end)
    };
    let spans = Vec::from_iter((0..csr.rows()).map(within));
    let slot = |entry: usize| csr.columns[entry] as usize - sources.start;
    let mut places = vec![0; sources.len()];
    spans.iter().cloned().flatten().for_each(|entry| places[slot(entry)] += 1);
    let len = places.iter_mut().fold(0, |next, place| next + std::mem::replace(place, next));
    let mut entries = vec![(0, 0); len];
    for (row, span) in (0..).zip(spans) {
        for entry in span {
            entries[places[slot(entry)]] = (row, entry as u32);
            places[slot(entry)] += 1;
        }
    }
    entries
}

fn combine<T: Element>(reduce: Reduce, totals: &mut [f64], weight: T, values: &[T]) {
    let pairs = totals.iter_mut().zip(values.iter().map(|&it| (weight * it).widened()));
    vectorised(
        #[inline(always)]
        || match reduce {
            Reduce::Sum | Reduce::Mean => pairs.for_each(|(sum, term)| *sum += term),
            extreme => pairs.for_each(|(best, term)| *best = extreme.combine(*best, term)),
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{Cancel, Cpu};
    use crate::tensor::{Csr, Matrix};

    #[test]
    fn a_sweep_gives_each_row_its_own_terms() {
        let (sources, width) = (3 * TASK_ROWS + 5, 32);
        let x = Vec::from_iter((0..sources * width).map(|at| (at % 13) as f32 - 6.0));
        // The last of the rows is empty, and each column comes twice.
        let (rows, columns): (Vec<_>, Vec<_>) =
            (0..2 * sources as u32).map(|at| (at % 7 / 2, at / 2)).unzip();
        let weights = Vec::from_iter(columns.iter().map(|it| (it % 3) as f32 - 1.0));
        let csr = Csr::sorted((5, sources), &rows, &columns, Some(&weights)).unwrap();
        for reduce in [Reduce::Sum, Reduce::Min, Reduce::Max] {
            let op = Spmm::new(&csr, Matrix::new(&x, sources, width).unwrap(), reduce).unwrap();
            assert!(suits(&op));
            let mut found = vec![f32::NAN; 5 * width];
            multiply(&op, &Throttle::new(&Cancel::default(), Cpu::default().monitor()), &mut found);
            for (at, &found) in found.iter().enumerate() {
                let term = |it| csr.weight(it) * x[csr.columns[it] as usize * width + at % width];
                let terms = csr.entries_of(at / width).map(term);
                assert_eq!(found, terms.reduce(|a, b| reduce.combine(a, b)).unwrap_or(0.0));
            }
        }
    }
}
