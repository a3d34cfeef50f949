//! Sparse × sparse products, row by row after Gustavson. They have no GPU kernel.

use std::ops::Range;

use rayon::prelude::*;

use super::op::{Kernel, Op, Work};
use super::registration::{FLOATS, Registration};
use crate::backend::{Cancel, Throttle};
use crate::tensor::graph::pieces;
use crate::tensor::{Csr, Element, Error, Result, steps};

/// Each task needs a row of the result to itself, so there are few of them.
const TASKS_PER_THREAD: usize = 8;
const ENTRIES_PER_TASK: usize = 1 << 14;

/// The cells of a product in which at least one pair of entries meets.
#[derive(Debug)]
pub struct Pattern {
    offsets: Vec<usize>,
    columns: Vec<u32>,
    column_count: usize,
}

impl Pattern {
    /// Runs on the current rayon pool. `admit` is told whenever it takes room for more cells.
    pub fn of<T: Element>(
        a: &Csr<T>,
        b: &Csr<T>,
        cancel: &Cancel,
        admit: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<Self> {
        check_shapes(a, b)?;
        let find = |rows: Range<usize>| {
            let mut last_row = vec![u32::MAX; b.column_count];
            let mut lens = Vec::new();
            let mut columns = Vec::new();
            let mut admitted = 0;
            for row in rows {
                cancel.check()?;
                let start = columns.len();
                for_each_term(a, b, row, |column, _| {
                    if std::mem::replace(&mut last_row[column], row as u32) != row as u32 {
                        columns.push(column as u32);
                    }
                });
                lens.push(columns.len() - start);
                if columns.capacity() > admitted {
                    admit(
                        columns.capacity() - std::mem::replace(&mut admitted, columns.capacity()),
                    )?;
                }
            }
            Ok((lens, columns))
        };
        let (lens, columns): (Vec<_>, Vec<_>) =
            tasks(a.rows()).into_par_iter().map(find).collect::<Result<_>>()?;
        let ends = lens
            .iter()
            .flatten()
            .scan(0, |end, len| Some(std::mem::replace(end, *end + len) + len));
        Ok(Self {
            offsets: [0].into_iter().chain(ends).collect(),
            columns: columns.concat(),
            column_count: b.column_count,
        })
    }

    /// The row and the column of each cell, in the order of a product's values.
    pub fn into_cells(self) -> [Vec<u32>; 2] {
        let rows = (0..)
            .zip(self.offsets.windows(2))
            .flat_map(|(row, cells)| std::iter::repeat_n(row, cells[1] - cells[0]));
        [rows.collect(), self.columns]
    }
}

/// The values of a · b in the cells of a pattern, or in all cells, row by row. An absent entry adds nothing, even opposite a NaN.
#[derive(Debug, Clone, Copy)]
pub struct Spgemm<'a, T> {
    a: &'a Csr<T>,
    b: &'a Csr<T>,
    pattern: Option<&'a Pattern>,
    terms: usize,
}

impl<'a, T: Element> Spgemm<'a, T> {
    /// `pattern` may be that of operands with more or fewer entries. Runs on the current rayon pool.
    pub fn new(a: &'a Csr<T>, b: &'a Csr<T>, pattern: Option<&'a Pattern>) -> Result<Self> {
        check_shapes(a, b)?;
        let shape = (a.offsets.len(), b.column_count);
        if pattern.is_some_and(|it| (it.offsets.len(), it.column_count) != shape) {
            return Err(Error::Invalid("the pattern is of a product with another shape".into()));
        }
        let entries = a.columns.par_iter().with_min_len(ENTRIES_PER_TASK);
        let terms = entries.map(|&k| b.entries_of(k as usize).len()).sum();
        Ok(Self { a, b, pattern, terms })
    }

    /// Each row of the result collects its own sums, so no pattern has to be found first.
    fn fill_all_cells(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        out.par_chunks_mut(self.b.column_count.max(1)).enumerate().for_each(|(row, sums)| {
            throttle.chunk(|| {
                sums.fill(T::zero());
                for_each_term(self.a, self.b, row, |column, term| {
                    sums[column] = sums[column] + term
                });
                sums.iter_mut().for_each(|sum| *sum = sum.canonical());
            });
        });
    }
}

fn check_shapes<T: Element>(a: &Csr<T>, b: &Csr<T>) -> Result<()> {
    if a.column_count != b.rows() {
        let shapes = [a, b].map(|csr| format!("[{}, {}]", csr.rows(), csr.column_count));
        return Err(Error::Invalid(format!("cannot multiply shapes {}", shapes.join(" and "))));
    }
    Ok(())
}

fn tasks(rows: usize) -> Vec<Range<usize>> {
    steps(rows, rows.div_ceil(TASKS_PER_THREAD * rayon::current_num_threads()).max(1)).collect()
}

#[inline(always)]
fn for_each_term<T: Element>(a: &Csr<T>, b: &Csr<T>, row: usize, mut take: impl FnMut(usize, T)) {
    for left in a.entries_of(row) {
        let (k, factor) = (a.columns[left] as usize, a.weight(left));
        let columns = b.row(k).iter().map(|&column| column as usize);
        match &b.weights {
            Some(weights) => columns
                .zip(&weights[b.entries_of(k)])
                .for_each(|(column, &weight)| take(column, factor * weight)),
            None => columns.for_each(|column| take(column, factor)),
        }
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Spgemm<f32>>(FLOATS, &[]);

impl<T: Element> Op for Spgemm<'_, T> {
    type Output = T;
    type Variant = ();

    const NAME: &'static str = "spgemm";
    const KERNELS: &'static [Kernel<()>] = &[Kernel { name: "spgemm_rayon", variant: None }];

    fn shape(&self) -> String {
        let shape = |csr: &Csr<T>| {
            format!("[{}, {}] with {} entries", csr.rows(), csr.column_count, csr.columns.len())
        };
        format!("{} · {}", shape(self.a), shape(self.b))
    }

    fn output_len(&self) -> usize {
        let all = self.a.rows().saturating_mul(self.b.column_count);
        self.pattern.map_or(all, |pattern| pattern.columns.len())
    }

    fn work(&self) -> Work {
        let touched = (self.terms + self.output_len()) as f64;
        Work {
            family: "any",
            flops: 2.0 * self.terms as f64,
            bytes: touched * (4 + size_of::<T>()) as f64,
        }
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        let Some(Pattern { offsets, columns, column_count }) = self.pattern else {
            return self.fill_all_cells(throttle, out);
        };
        let tasks = tasks(self.a.rows());
        let shares = pieces(out, tasks.iter().map(|rows| offsets[rows.end] - offsets[rows.start]));
        shares.into_par_iter().zip(tasks).for_each(|(out, rows)| {
            let mut sums = vec![T::zero(); *column_count];
            let first = offsets[rows.start];
            for row in rows {
                let cells = offsets[row]..offsets[row + 1];
                throttle.chunk(|| {
                    columns[cells.clone()]
                        .iter()
                        .for_each(|&column| sums[column as usize] = T::zero());
                    for_each_term(self.a, self.b, row, |column, term| {
                        sums[column] = sums[column] + term
                    });
                    cells.for_each(|cell| {
                        out[cell - first] = sums[columns[cell] as usize].canonical()
                    });
                });
            }
        });
    }
}
