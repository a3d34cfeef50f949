//! Each thread widens a few rows at a time into panels of columns, and multiplies those while they
//! are in its cache. Of the symmetric part, only the tiles on and below the diagonal are computed.

use std::ops::Range;

use rayon::prelude::*;

use super::Gram;
use crate::backend::Throttle;
use crate::ops::gemm::{Gemm, multiply_alone};
use crate::tensor::{Element, Matrix, Scalar, steps};

const PANEL_COLUMNS: usize = 128;
const BLOCK_ROWS: usize = 256;
/// Each share of the rows has sums of its own. A wide result gets fewer, and threads share its tiles.
const MOST_SUMS: usize = 1 << 23;
const SHARES_PER_THREAD: usize = 2;

/// Some rows of the result, and some columns. Rows past the width of `x` are those of `y`.
type Tile = [Range<usize>; 2];

pub(super) fn multiply<T: Element>(op: &Gram<'_, T>, throttle: &Throttle<'_>, out: &mut [f64]) {
    let (rows, width) = (op.x.rows, op.x.columns);
    let panels = steps(width, PANEL_COLUMNS).chain(std::iter::once(width..width + op.y.columns));
    let tiles_of = |panel: Range<usize>| {
        steps(panel.end.min(width), PANEL_COLUMNS).map(move |columns| [panel.clone(), columns])
    };
    let tiles = Vec::from_iter(panels.flat_map(tiles_of));

    let shares = (MOST_SUMS / out.len()).clamp(1, SHARES_PER_THREAD * rayon::current_num_threads());
    let shares = Vec::from_iter(steps(rows, rows.div_ceil(shares).max(BLOCK_ROWS)));
    let sums: Vec<_> =
        shares.into_par_iter().map(|it| sum_rows(op, throttle, it, &tiles)).collect();

    out.par_chunks_mut(width).enumerate().for_each(|(row, out)| {
        out.fill(0.0);
        for (at, [rows, columns]) in tiles.iter().enumerate().filter(|it| it.1[0].contains(&row)) {
            for share in &sums {
                add(&mut out[columns.clone()], &share[at][(row - rows.start) * columns.len()..]);
            }
        }
        out.iter_mut().for_each(|value| *value = value.canonical());
    });
    for (row, column) in (0..width).flat_map(|row| (0..row).map(move |column| (row, column))) {
        out[column * width + row] = out[row * width + column];
    }
}

/// The sums of each tile over `rows`.
fn sum_rows<T: Element>(
    op: &Gram<'_, T>,
    throttle: &Throttle<'_>,
    rows: Range<usize>,
    tiles: &[Tile],
) -> Vec<Vec<f64>> {
    let Gram { x, centre, y } = op;
    let zeros = || Vec::from_iter(tiles.iter().map(|[a, b]| vec![0.0; a.len() * b.len()]));
    let (mut sums, mut products) = (zeros(), zeros());
    let mut panels = vec![Vec::new(); x.columns.div_ceil(PANEL_COLUMNS)];
    for block in steps(rows.len(), BLOCK_ROWS).take_while(|_| !throttle.cancel.is_set()) {
        let block = rows.start + block.start..rows.start + block.end;
        panels.iter_mut().for_each(Vec::clear);
        for row in block.clone() {
            let parts = x.row(row).chunks(PANEL_COLUMNS).zip(centre.chunks(PANEL_COLUMNS));
            for (panel, (values, centre)) in panels.iter_mut().zip(parts) {
                panel.extend(values.iter().zip(centre).map(|(it, centre)| it.widened() - centre));
            }
        }
        let panel = |columns: &Range<usize>| match columns.start < x.columns {
            true => Matrix::new(&panels[columns.start / PANEL_COLUMNS], block.len(), columns.len()),
            false => Ok(y.band(&block)),
        };
        (tiles, &mut sums, &mut products).into_par_iter().for_each(|([a, b], sums, product)| {
            if let Ok(gemm) = panel(a).and_then(|a| Gemm::new(a.transposed(), panel(b)?)) {
                multiply_alone(&gemm, throttle, product);
                add(sums, product);
            }
        });
    }
    sums
}

fn add(sums: &mut [f64], terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}
