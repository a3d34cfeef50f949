//! What follows from the Gram matrix of each group of a GROUP BY: sums of outer products,
//! covariances and regressions.
//!
//! A thread gathers a few of a group's rows and multiplies them while they are in its cache, so no
//! matrix is ever made for a row.

mod regression;

use std::ops::Range;

use algebra::NormalEquations;

use super::gemm::{Gemm, multiply_alone};
use super::op::{Kernel, Op, Work};
use super::registration::{FLOATS, Registration};
use crate::backend::Throttle;
use crate::tensor::{
    Csr, Dense, Element, Error, Matrix, Result, RowIndex, vectorised, with_matrix,
};

const TILE_ROWS: usize = 256;
/// More rows than this are halved, whatever the number of threads, so that the bits never vary.
const TASK_ROWS: usize = 4096;
/// The multiplications that are worth handing to another thread.
const TASK_COST: usize = 1 << 21;
/// A covariance is centred on the mean of about this many rows. That need only be within the spread of the true mean.
const CENTRE_ROWS: usize = 256;
const PREFETCH_DISTANCE: usize = 8;

/// A vector for each row of a table.
#[derive(Debug, Clone, Copy)]
pub struct Gathered<'a> {
    /// Where the vectors lie.
    pub matrix: Dense<'a>,
    /// Which of them each row has. Without it, that is the one of the same number.
    pub index: Option<&'a RowIndex>,
}

impl Gathered<'_> {
    fn rows(&self) -> usize {
        self.index.map_or(self.matrix.rows(), |index| index.rows.len())
    }

    /// Makes `tile` the vectors of `rows`, end to end.
    fn load<T: Element>(&self, rows: &[u32], tile: &mut Vec<T>) {
        let place = |row: u32| self.index.map_or(row, |index| index.rows[row as usize]) as usize;
        tile.resize(rows.len() * self.matrix.columns(), T::zero());
        with_matrix!(self.matrix, matrix => vectorised(
            #[inline(always)]
            || for (at, out) in tile.chunks_exact_mut(matrix.columns).enumerate() {
                if let Some(&ahead) = rows.get(at + PREFETCH_DISTANCE) {
                    platform::prefetch(matrix.row(place(ahead)));
                }
                let values = matrix.row(place(rows[at]));
                out.iter_mut().zip(values).for_each(|(slot, it)| *slot = T::rounded(it.widened()));
            }
        ));
    }
}

/// What is wanted of each group's vectors x. A group with too few rows for it gives zeros.
#[derive(Debug, Clone, Copy)]
pub enum GroupSummary<'a> {
    /// The sum of the weighted outer products of x with these, or with `true` their mean.
    Products(Gathered<'a>, bool),
    /// The sample covariances.
    Covariance,
    /// The ridge regression of the weights on x, with this penalty. It is NaN where it has no one answer.
    Ridge(f64),
}

/// A [`GroupSummary`] for each row of a sparse matrix, whose columns are the rows of a table.
#[derive(Debug, Clone, Copy)]
pub struct GroupGram<'a, T> {
    groups: &'a Csr<T>,
    x: Gathered<'a>,
    summary: GroupSummary<'a>,
}

/// What a thread keeps from group to group.
struct Workspace<T> {
    left: Vec<T>,
    right: Vec<T>,
    equations: NormalEquations,
}

impl<T> Default for Workspace<T> {
    fn default() -> Self {
        Self { left: Vec::new(), right: Vec::new(), equations: NormalEquations::default() }
    }
}

/// Overwrites the sums for some entries, which are at most a tile.
type TileSums<'a, T> = &'a (dyn Fn(Range<usize>, &mut Workspace<T>, &mut [T]) + Sync);

impl<'a, T: Element> GroupGram<'a, T> {
    /// Checks that the vectors are those of the table's rows.
    pub fn new(groups: &'a Csr<T>, x: Gathered<'a>, summary: GroupSummary<'a>) -> Result<Self> {
        let op = Self { groups, x, summary };
        let fits = |it: Gathered<'_>| {
            with_matrix!(it.matrix, it => it.count == 1 && !it.transposed && it.columns > 0)
                && it.rows() == groups.column_count
                && it.index.is_none_or(|index| index.source_rows == it.matrix.rows())
        };
        match fits(x) && fits(op.second()) {
            true => Ok(op),
            false => Err(Error::Invalid("the groups and the vectors have other rows".into())),
        }
    }

    fn second(&self) -> Gathered<'a> {
        if let GroupSummary::Products(other, _) = self.summary { other } else { self.x }
    }

    fn width(&self) -> usize {
        self.x.matrix.columns()
    }

    fn products_per_row(&self) -> usize {
        self.width() * self.second().matrix.columns()
    }

    fn values_per_group(&self) -> usize {
        if let GroupSummary::Ridge(_) = self.summary {
            self.width()
        } else {
            self.products_per_row()
        }
    }

    fn summarise(&self, throttle: &Throttle<'_>, groups: Range<usize>, out: &mut [T]) {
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
                GroupSummary::Products(other, is_mean) => {
                    self.products(throttle, entries, (other, is_mean), room.0, out)
                }
                GroupSummary::Covariance => self.covariance(throttle, entries, room, out),
                GroupSummary::Ridge(penalty) => self.ridge(throttle, entries, penalty, room, out),
            }
            vectorised(
                #[inline(always)]
                || out.iter_mut().for_each(|value| *value = value.canonical()),
            );
        }
    }

    fn products(
        &self,
        throttle: &Throttle<'_>,
        entries: Range<usize>,
        (other, is_mean): (Gathered<'_>, bool),
        workspace: &mut Workspace<T>,
        out: &mut [T],
    ) {
        let of_tile = |entries: Range<usize>, own: &mut Workspace<T>, sums: &mut [T]| {
            let rows = &self.groups.columns[entries.clone()];
            self.x.load(rows, &mut own.left);
            other.load(rows, &mut own.right);
            let weights = self.groups.weights.iter().flat_map(|all| &all[entries.clone()]);
            for (row, &weight) in own.left.chunks_mut(self.width()).zip(weights) {
                row.iter_mut().for_each(|value| *value = *value * weight);
            }
            cross(throttle, rows.len(), [&own.left, &own.right], sums);
        };
        add_up(entries.clone(), &of_tile, workspace, out);
        if is_mean {
            out.iter_mut().for_each(|sum| *sum = T::rounded(sum.widened() / entries.len() as f64));
        }
    }

    fn covariance(
        &self,
        throttle: &Throttle<'_>,
        entries: Range<usize>,
        (workspace, sums): (&mut Workspace<T>, &mut Vec<T>),
        out: &mut [T],
    ) {
        let (rows, width) = (&self.groups.columns[entries.clone()], self.width());
        let sample = Vec::from_iter(rows.iter().copied().step_by(rows.len().div_ceil(CENTRE_ROWS)));
        self.x.load(&sample, &mut workspace.left);
        // Adding to the first row makes the centre of a constant column exactly its value.
        let centre_of = |(column, &first): (usize, &T)| {
            let values = workspace.left[column..].iter().step_by(width);
            let offsets = values.fold(T::zero(), |sum, &value| sum + (value - first));
            first + offsets / T::rounded(sample.len() as f64)
        };
        let centre = Vec::from_iter(workspace.left[..width].iter().enumerate().map(centre_of));
        let of_tile = |entries: Range<usize>, own: &mut Workspace<T>, sums: &mut [T]| {
            self.x.load(&self.groups.columns[entries.clone()], &mut own.left);
            let (products, totals) = sums.split_at_mut(width * width);
            totals.fill(T::zero());
            for row in own.left.chunks_exact_mut(width) {
                for ((value, &centre), total) in row.iter_mut().zip(&centre).zip(&mut *totals) {
                    *value = *value - centre;
                    *total = *total + *value;
                }
            }
            cross(throttle, entries.len(), [&own.left; 2], products);
        };
        sums.resize(width * width + width, T::zero());
        add_up(entries, &of_tile, workspace, sums);
        let (count, totals) = (T::rounded(rows.len() as f64), &sums[width * width..]);
        for (at, slot) in out.iter_mut().enumerate() {
            // Reading one triangle makes the result exactly symmetric.
            let (i, j) = ((at / width).min(at % width), (at / width).max(at % width));
            let scatter = sums[i * width + j] - totals[i] / count * totals[j];
            *slot = scatter / (count - T::one()).max(T::one());
        }
    }
}

/// Overwrites `out` with aᵀ · b, for two tiles of that many `rows`.
fn cross<T: Element>(throttle: &Throttle<'_>, rows: usize, tiles: [&[T]; 2], out: &mut [T]) {
    let [a, b] = tiles.map(|tile| Matrix::new(tile, rows, tile.len() / rows));
    if let Ok(product) = a.and_then(|a| Gemm::new(a.transposed(), b?)) {
        multiply_alone(&product, throttle, out);
    }
}

/// Overwrites `sums` with those of all `entries`, added in pairs.
fn add_up<T: Element>(
    entries: Range<usize>,
    of_tile: TileSums<'_, T>,
    workspace: &mut Workspace<T>,
    sums: &mut [T],
) {
    if entries.len() <= TILE_ROWS {
        return of_tile(entries, workspace, sums);
    }
    let middle = entries.start + (entries.len() / 2).next_multiple_of(TILE_ROWS);
    let (front, back) = (entries.start..middle, middle..entries.end);
    let mut others = vec![T::zero(); sums.len()];
    if entries.len() > TASK_ROWS {
        rayon::join(
            || add_up(front, of_tile, workspace, sums),
            || add_up(back, of_tile, &mut Workspace::default(), &mut others),
        );
    } else {
        add_up(front, of_tile, workspace, sums);
        add_up(back, of_tile, workspace, &mut others);
    }
    sums.iter_mut().zip(others).for_each(|(sum, other)| *sum = *sum + other);
}

impl<T: Element> Op for GroupGram<'_, T> {
    type Output = T;
    type Variant = ();

    const NAME: &'static str = "group_gram";
    const KERNELS: &'static [Kernel<()>] = &[Kernel { name: "group_gram_rayon", variant: None }];

    fn shape(&self) -> String {
        let (groups, rows) = (self.groups.rows(), self.groups.columns.len());
        format!(
            "{groups} groups of {rows} × [{}, {}]",
            self.width(),
            self.second().matrix.columns()
        )
    }

    fn output_len(&self) -> usize {
        self.groups.rows().saturating_mul(self.values_per_group())
    }

    fn work(&self) -> Work {
        let rows = self.groups.columns.len() as f64;
        Work {
            family: "any",
            flops: 2.0 * rows * self.products_per_row() as f64,
            bytes: rows * self.x.matrix.row_bytes() as f64
                + self.output_len() as f64 * size_of::<T>() as f64,
        }
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        self.summarise(throttle, 0..self.groups.rows(), out);
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<GroupGram<f32>>(FLOATS, &[]);
