//! A thread gathers a few of a group's rows, and multiplies them while they are in its cache.

use std::ops::Range;

use algebra::NormalEquations;
use rayon::prelude::*;

use super::{CENTRE_ROWS, Gathered, GroupGram, GroupSummary};
use crate::backend::Throttle;
use crate::ops::gemm::{Gemm, multiply_alone};
use crate::tensor::{Element, Matrix, vectorised, with_matrix};

pub(super) const TILE_ROWS: usize = 256;
/// More rows than this are halved, whatever the number of threads, so that the bits never vary.
const TASK_ROWS: usize = 4096;
/// The multiplications that are worth handing to another thread.
const TASK_COST: usize = 1 << 21;
/// Each halving holds sums of its own, so a larger result is cut into panels of about this many.
const PANEL_SUMS: usize = 1 << 18;
/// A thinner panel would not repay gathering the other operand again.
const THINNEST_PANEL: usize = 32;
const PREFETCH_DISTANCE: usize = 8;

impl Gathered<'_> {
    /// Makes `tile` the vectors of `rows`, end to end.
    pub(super) fn load(&self, rows: &[u32], tile: &mut Vec<f64>) {
        self.load_columns(rows, 0..self.matrix.columns(), tile);
    }

    fn load_columns(&self, rows: &[u32], columns: Range<usize>, tile: &mut Vec<f64>) {
        let place = |row: u32| self.index.map_or(row, |index| index.rows[row as usize]) as usize;
        tile.resize(rows.len() * columns.len(), 0.0);
        with_matrix!(self.matrix, matrix => vectorised(
            #[inline(always)]
            || for (at, out) in tile.chunks_exact_mut(columns.len()).enumerate() {
                if let Some(&ahead) = rows.get(at + PREFETCH_DISTANCE) {
                    platform::prefetch(&matrix.row(place(ahead))[columns.clone()]);
                }
                let values = &matrix.row(place(rows[at]))[columns.clone()];
                out.iter_mut().zip(values).for_each(|(slot, it)| *slot = it.widened());
            }
        ));
    }
}

/// What a thread keeps from group to group.
#[derive(Default)]
pub(super) struct Workspace {
    pub left: Vec<f64>,
    right: Vec<f64>,
    pub equations: NormalEquations,
}

/// A workspace, and room for a group's sums.
pub(super) type Room<'a> = (&'a mut Workspace, &'a mut Vec<f64>);

/// Overwrites the sums for some entries, which are at most a tile.
type TileSums<'a> = &'a (dyn Fn(Range<usize>, &mut Workspace, &mut [f64]) + Sync);

impl<T: Element> GroupGram<'_, T> {
    pub(super) fn summarise(&self, throttle: &Throttle<'_>, groups: Range<usize>, out: &mut [T]) {
        let rows = self.groups.entries(&groups).len() + groups.len() * self.width() / 2;
        if groups.len() > 1 && rows * self.products_per_row() > TASK_COST {
            let (front, back) = self.groups.halve(&groups);
            let (front_out, back_out) = out.split_at_mut(front.len() * self.values_per_group());
            rayon::join(
                || self.summarise(throttle, front, front_out),
                || self.summarise(throttle, back, back_out),
            );
            return;
        }
        let (mut workspace, mut sums) = (Workspace::default(), Vec::new());
        for (group, out) in groups.zip(out.chunks_exact_mut(self.values_per_group())) {
            let (entries, room) = (self.groups.entries_of(group), (&mut workspace, &mut sums));
            match self.summary {
                _ if entries.is_empty() || throttle.cancel.is_set() => out.fill(T::zero()),
                GroupSummary::Products(..) => self.products(throttle, entries, room, out),
                GroupSummary::Covariance => self.covariance(throttle, entries, room, out),
                GroupSummary::Ridge(penalty) => self.ridge(throttle, entries, penalty, room, out),
            }
        }
    }

    fn products(
        &self,
        throttle: &Throttle<'_>,
        entries: Range<usize>,
        room: Room<'_>,
        out: &mut [T],
    ) {
        let length = self.second().matrix.columns();
        let height = (PANEL_SUMS / length).max(THINNEST_PANEL);
        if self.width() <= height {
            return self.panel_of_products(throttle, entries, 0, room, out);
        }
        out.par_chunks_mut(height * length).enumerate().for_each(|(panel, out)| {
            let room = (&mut Workspace::default(), &mut Vec::new());
            self.panel_of_products(throttle, entries.clone(), panel * height, room, out);
        });
    }

    /// The rows of a group's result from `first` on.
    fn panel_of_products(
        &self,
        throttle: &Throttle<'_>,
        entries: Range<usize>,
        first: usize,
        (workspace, sums): Room<'_>,
        out: &mut [T],
    ) {
        let height = out.len() / self.second().matrix.columns();
        let of_tile = |entries: Range<usize>, own: &mut Workspace, sums: &mut [f64]| {
            let rows = &self.groups.columns[entries.clone()];
            self.x.load_columns(rows, first..first + height, &mut own.left);
            self.second().load(rows, &mut own.right);
            let weights = self.groups.weights.iter().flat_map(|all| &all[entries.clone()]);
            for (row, weight) in own.left.chunks_mut(height).zip(weights) {
                row.iter_mut().for_each(|value| *value *= weight.widened());
            }
            cross(throttle, rows.len(), [&own.left, &own.right], sums);
        };
        sums.resize(out.len(), 0.0);
        add_up(entries.clone(), &of_tile, workspace, sums);
        if let GroupSummary::Products(_, true) = self.summary {
            sums.iter_mut().for_each(|sum| *sum /= entries.len() as f64);
        }
        store(sums, out);
    }

    fn covariance(
        &self,
        throttle: &Throttle<'_>,
        entries: Range<usize>,
        (workspace, sums): Room<'_>,
        out: &mut [T],
    ) {
        let (rows, width) = (&self.groups.columns[entries.clone()], self.width());
        let sample = Vec::from_iter(rows.iter().copied().step_by(rows.len().div_ceil(CENTRE_ROWS)));
        self.x.load(&sample, &mut workspace.left);
        // Adding to the first row makes the centre of a constant column exactly its value.
        let centre_of = |(column, &first): (usize, &f64)| {
            let values = workspace.left[column..].iter().step_by(width);
            first + values.map(|value| value - first).sum::<f64>() / sample.len() as f64
        };
        let centre = Vec::from_iter(workspace.left[..width].iter().enumerate().map(centre_of));
        let of_tile = |entries: Range<usize>, own: &mut Workspace, sums: &mut [f64]| {
            self.x.load(&self.groups.columns[entries.clone()], &mut own.left);
            let (products, totals) = sums.split_at_mut(width * width);
            totals.fill(0.0);
            for row in own.left.chunks_exact_mut(width) {
                for ((value, centre), total) in row.iter_mut().zip(&centre).zip(&mut *totals) {
                    *value -= centre;
                    *total += *value;
                }
            }
            cross(throttle, entries.len(), [&own.left; 2], products);
        };
        sums.resize(width * width + width, 0.0);
        add_up(entries, &of_tile, workspace, sums);
        let (count, totals) = (rows.len() as f64, &sums[width * width..]);
        for (at, slot) in out.iter_mut().enumerate() {
            // Reading one triangle makes the result exactly symmetric.
            let (i, j) = ((at / width).min(at % width), (at / width).max(at % width));
            let scatter = sums[i * width + j] - totals[i] / count * totals[j];
            *slot = T::rounded(scatter / (count - 1.0).max(1.0)).canonical();
        }
    }
}

pub(super) fn store<T: Element>(values: &[f64], out: &mut [T]) {
    vectorised(
        #[inline(always)]
        || out.iter_mut().zip(values).for_each(|(slot, &it)| *slot = T::rounded(it).canonical()),
    );
}

/// Overwrites `out` with aᵀ · b, for two tiles of that many `rows`.
pub(super) fn cross(throttle: &Throttle<'_>, rows: usize, tiles: [&[f64]; 2], out: &mut [f64]) {
    let [a, b] = tiles.map(|tile| Matrix::new(tile, rows, tile.len() / rows));
    if let Ok(product) = a.and_then(|a| Gemm::new(a.transposed(), b?)) {
        multiply_alone(&product, throttle, out);
    }
}

/// Overwrites `sums` with those of all `entries`, added in pairs.
pub(super) fn add_up(
    entries: Range<usize>,
    of_tile: TileSums<'_>,
    workspace: &mut Workspace,
    sums: &mut [f64],
) {
    if entries.len() <= TILE_ROWS {
        return of_tile(entries, workspace, sums);
    }
    let middle = entries.start + (entries.len() / 2).next_multiple_of(TILE_ROWS);
    let (front, back) = (entries.start..middle, middle..entries.end);
    let mut others = vec![0.0; sums.len()];
    if entries.len() > TASK_ROWS {
        rayon::join(
            || add_up(front, of_tile, workspace, sums),
            || add_up(back, of_tile, &mut Workspace::default(), &mut others),
        );
    } else {
        add_up(front, of_tile, workspace, sums);
        add_up(back, of_tile, workspace, &mut others);
    }
    sums.iter_mut().zip(others).for_each(|(sum, other)| *sum += other);
}
