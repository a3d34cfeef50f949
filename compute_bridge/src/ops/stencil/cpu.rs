//! A step adds one shifted run of cells for each weight, to a run of the result that stays in the first cache.

use rayon::prelude::*;

use super::{Boundary, Stencil, Tap};
use crate::backend::Throttle;
use crate::tensor::{Element, vectorised};

const LONGEST_RUN: usize = 2048;
/// In multiplications.
const TASK: usize = 1 << 18;

pub(super) fn run<T: Element>(op: &Stencil<'_, T>, throttle: &Throttle<'_>, out: &mut [T]) {
    if op.steps == 0 || out.is_empty() {
        return out.copy_from_slice(op.grid.values);
    }
    let (taps, mut spare) = (Vec::from_iter(op.taps()), Vec::new());
    spare.par_extend(rayon::iter::repeat_n(T::zero(), if op.steps > 1 { out.len() } else { 0 }));
    // The last step must write `out`.
    let (mut next, mut last) =
        if op.steps % 2 == 1 { (out, &mut spare[..]) } else { (&mut spare[..], out) };
    let cells = TASK.div_ceil(taps.len().max(1));
    for step in (0..op.steps).take_while(|_| !throttle.cancel.is_set()) {
        let source = if step == 0 { op.grid.values } else { &*last };
        next.par_chunks_mut(cells).enumerate().for_each(|(task, out)| {
            throttle.chunk(|| fill(op, &taps, source, task * cells, out));
        });
        std::mem::swap(&mut next, &mut last);
    }
}

/// `out` are the cells from `first` on.
fn fill<T: Element>(
    op: &Stencil<'_, T>,
    taps: &[Tap<T>],
    source: &[T],
    mut first: usize,
    mut out: &mut [T],
) {
    let ([planes, rows, columns], boundary) = (op.grid.sizes, op.boundary);
    vectorised(
        #[inline(always)]
        || {
            while !out.is_empty() {
                let [z, y, x] = [first / columns / rows, first / columns % rows, first % columns];
                let len = out.len().min(columns - x).min(LONGEST_RUN);
                let run = out.split_off_mut(..len).unwrap_or_default();
                run.fill(T::zero());
                for &Tap { offset: [dz, dy, dx], weight } in taps {
                    let cells = boundary
                        .cell(z as isize + dz, planes)
                        .zip(boundary.cell(y as isize + dy, rows));
                    if let Some((z, y)) = cells {
                        add(
                            run,
                            weight,
                            &source[(z * rows + y) * columns..][..columns],
                            x as isize + dx,
                            boundary,
                        );
                    }
                }
                first += len;
            }
        },
    );
}

/// Adds `weight` times the cells of `line` from `start` on, which may begin before it and end after it.
#[inline(always)]
fn add<T: Element>(run: &mut [T], weight: T, line: &[T], start: isize, boundary: Boundary) {
    let [from, to] =
        [-start, line.len() as isize - start].map(|at| at.clamp(0, run.len() as isize) as usize);
    let inside = line.get(start.max(0) as usize..).unwrap_or_default();
    run[from..to].iter_mut().zip(inside).for_each(|(sum, &cell)| *sum = *sum + weight * cell);
    for at in (0..from).chain(to..run.len()) {
        if let Some(cell) = boundary.cell(start + at as isize, line.len()) {
            run[at] = run[at] + weight * line[cell];
        }
    }
}
