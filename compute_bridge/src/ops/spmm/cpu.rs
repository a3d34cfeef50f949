//! Sparse products on the CPU: vectorised along the width, and shared out by entries.

use std::ops::Range;

use super::{Reduce, Spmm};
use crate::backend::Throttle;
use crate::tensor::{Element, vectorised};

/// Less than this many values gathered is not worth handing to another thread.
const TASK_VALUES: usize = 1 << 17;
/// A longer row is halved, whatever the number of threads, so that its bits never vary.
const LONGEST_RUN: usize = 4096;
/// So many dense rows are added for each store of the totals.
const BATCH: usize = 8;
/// How many entries ahead the dense rows are fetched, and how much of each.
const PREFETCH_DISTANCE: usize = 2 * BATCH;
const PREFETCH_BYTES: usize = 2048;

pub(super) fn multiply<T: Element>(op: &Spmm<'_, T>, throttle: &Throttle<'_>, out: &mut [T]) {
    if !out.is_empty() {
        reduce_rows(op, throttle, 0..op.csr.rows(), out);
    }
}

/// Makes `out` the result of a row of `count` entries, which have these `totals`.
#[inline(always)]
pub(super) fn finish_row<T: Element>(reduce: Reduce, totals: &[f64], count: usize, out: &mut [T]) {
    let pairs = out.iter_mut().zip(totals);
    match reduce {
        _ if count == 0 => out.fill(T::zero()),
        Reduce::Mean => {
            pairs.for_each(|(it, sum)| *it = T::rounded(sum / count as f64).canonical())
        }
        _ => pairs.for_each(|(it, &total)| *it = T::rounded(total).canonical()),
    }
}

fn reduce_rows<T: Element>(
    op: &Spmm<'_, T>,
    throttle: &Throttle<'_>,
    rows: Range<usize>,
    out: &mut [T],
) {
    let (csr, width) = (op.csr, op.width());
    let entries = csr.entries(&rows);
    if rows.len() > 1 && (entries.len() + rows.len()).saturating_mul(width.max(16)) > TASK_VALUES {
        let (front, back) = csr.halve(&rows);
        let (front_out, back_out) = out.split_at_mut(front.len() * width);
        rayon::join(
            || reduce_rows(op, throttle, front, front_out),
            || reduce_rows(op, throttle, back, back_out),
        );
        return;
    }
    throttle.chunk(|| {
        vectorised(
            #[inline(always)]
            || {
                let mut totals = vec![0.0; width];
                for (row, out) in rows.zip(out.chunks_exact_mut(width)) {
                    let entries = csr.entries_of(row);
                    match entries.len() {
                        ..=LONGEST_RUN => reduce_run(op, entries.clone(), &mut totals),
                        _ => reduce_hub(op, entries.clone(), &mut totals),
                    }
                    finish_row(op.reduce, &totals, entries.len(), out);
                }
            },
        )
    });
}

fn reduce_hub<T: Element>(op: &Spmm<'_, T>, entries: Range<usize>, out: &mut [f64]) {
    if entries.len() <= LONGEST_RUN {
        return vectorised(
            #[inline(always)]
            || reduce_run(op, entries, out),
        );
    }
    let middle = entries.start.midpoint(entries.end);
    let mut back = vec![0.0; out.len()];
    rayon::join(
        || reduce_hub(op, entries.start..middle, out),
        || reduce_hub(op, middle..entries.end, &mut back),
    );
    for (value, other) in out.iter_mut().zip(back) {
        *value = op.reduce.combine(*value, other);
    }
}

#[inline(always)]
fn reduce_run<T: Element>(op: &Spmm<'_, T>, entries: Range<usize>, out: &mut [f64]) {
    // A constant in each arm gives each reduction a loop without branches.
    match op.reduce {
        Reduce::Sum | Reduce::Mean => fold(op, Reduce::Sum, entries, out),
        Reduce::Min => fold(op, Reduce::Min, entries, out),
        Reduce::Max => fold(op, Reduce::Max, entries, out),
    }
}

#[inline(always)]
fn fold<T: Element>(op: &Spmm<'_, T>, reduce: Reduce, entries: Range<usize>, out: &mut [f64]) {
    let (x, width) = (op.x, out.len());
    match x.is_stacked() {
        true => fold_rows(op, reduce, entries, |row| x.onwards(row as usize), out),
        false => fold_rows(op, reduce, entries, |row| &x.values[row as usize * width..], out),
    }
}

/// `onwards` gives the values from the start of a row.
#[inline(always)]
fn fold_rows<'a, T: Element>(
    op: &Spmm<'_, T>,
    reduce: Reduce,
    entries: Range<usize>,
    onwards: impl Fn(u32) -> &'a [T],
    out: &mut [f64],
) {
    let columns = &op.csr.columns[..];
    let width = out.len();
    let weights = op.csr.weights.as_deref();
    let weight = |entry: usize| weights.map_or(T::one(), |weights| weights[entry]);
    if let [only] = out {
        *only = entries.fold(reduce.identity(), |total, entry| {
            reduce.combine(total, (weight(entry) * onwards(columns[entry])[0]).widened())
        });
        return;
    }
    let prefetched = width.min(PREFETCH_BYTES / size_of::<T>());
    out.fill(reduce.identity());
    let mut terms = [(T::one(), &[][..]); BATCH];
    for first in entries.clone().step_by(BATCH) {
        let terms = &mut terms[..BATCH.min(entries.end - first)];
        for (entry, term) in (first..).zip(&mut *terms) {
            if let Some(&ahead) = columns.get(entry + PREFETCH_DISTANCE) {
                platform::prefetch(&onwards(ahead)[..prefetched]);
            }
            *term = (weight(entry), &onwards(columns[entry])[..width]);
        }
        let done = fold_blocks::<T, 32>(reduce, terms, 0, out);
        let done = fold_blocks::<T, 16>(reduce, terms, done, out);
        let done = fold_blocks::<T, 8>(reduce, terms, done, out);
        let done = fold_blocks::<T, 4>(reduce, terms, done, out);
        fold_blocks::<T, 1>(reduce, terms, done, out);
    }
}

/// Folds the weighted rows into whole blocks of `N` columns from `start` on, and says where those end.
/// A block of a fixed length stays in registers.
#[inline(always)]
fn fold_blocks<T: Element, const N: usize>(
    reduce: Reduce,
    terms: &[(T, &[T])],
    mut start: usize,
    out: &mut [f64],
) -> usize {
    for totals in out[start..].as_chunks_mut::<N>().0 {
        let mut combined = *totals;
        for &(weight, row) in terms {
            let block = &row[start..start + N];
            for lane in 0..N {
                combined[lane] = reduce.combine(combined[lane], (weight * block[lane]).widened());
            }
        }
        (*totals, start) = (combined, start + N);
    }
    start
}
