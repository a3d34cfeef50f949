//! What follows from the Gram matrix of each group of a GROUP BY: sums of outer products,
//! covariances and regressions.
//!
//! A group's rows are gathered as they are multiplied, so no matrix is ever made for a row. All sums are in f64.

mod cpu;
mod gpu;
mod regression;

use super::op::{Kernel, Op, Work};
use super::registration::{Family, Registration};
use super::sample::{Sample, SampleData, SampleUser};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{
    Csr, Dense, Dtype, Element, Error, Input, Matrix, Result, RowIndex, with_matrix,
};

/// A covariance is centred on the mean of about this many rows. That need only be within the spread of the true mean.
const CENTRE_ROWS: usize = 256;

/// A vector for each row of a table.
#[derive(Debug, Clone, Copy)]
pub struct Gathered<'a> {
    /// Where the vectors lie.
    pub matrix: Dense<'a>,
    /// Which of them each row has. Without it, that is the one of the same number.
    pub index: Option<&'a RowIndex>,
}

impl<'a> Gathered<'a> {
    fn rows(&self) -> usize {
        self.index.map_or(self.matrix.rows(), |index| index.rows.len())
    }

    fn inputs(self) -> impl Iterator<Item = Input<'a>> {
        let index = self.index.map(|it| Input::new(&it.rows, Some(&it.owner)));
        [self.matrix.input()].into_iter().chain(index)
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
        match self.summary {
            GroupSummary::Ridge(_) => self.width(),
            _ => self.products_per_row(),
        }
    }
}

impl<T: Element> Op for GroupGram<'_, T> {
    type Output = T;
    type Variant = ();

    const NAME: &'static str = "group_gram";
    const DTYPE: Dtype = Dtype::F64;
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("group_gram_rayon", "group_gram_tiles");
    const SHADERS: &'static [&'static str] = gpu::SHADERS;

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

    fn inputs(&self) -> Vec<Input<'_>> {
        self.x.inputs().chain(self.second().inputs()).chain(self.groups.inputs()).collect()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        gpu::obstacle(self, limits).map(String::from)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [T]) {
        self.summarise(throttle, 0..self.groups.rows(), out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [T]) -> Result<()> {
        gpu::summarise(self, job, out)
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<GroupGram<f32>>(
    &[Dtype::F64],
    &[Family { name: "any", sample: |values| Box::new(Rows(values.div_ceil(Rows::WIDTH))) }],
);

struct Rows(usize);

impl Rows {
    const WIDTH: usize = 48;
    const PER_GROUP: usize = 200;
}

impl Sample for Rows {
    fn lend(&self, data: &SampleData<'_>, user: &mut SampleUser<'_>) -> Result<()> {
        let (values, count) =
            (data.values::<f32>(self.0 * Self::WIDTH)?, self.0.div_ceil(Self::PER_GROUP));
        let matrix = Matrix::new(&values, self.0, Self::WIDTH)?.owned_by(Some(&data.owner));
        let of_row = Vec::from_iter((0..self.0).map(|row| (row % count) as u32));
        let groups = data.pool.install(|| Csr::<f32>::grouping(&of_row, count));
        let x = Gathered { matrix: matrix.into(), index: None };
        user(&GroupGram::new(&groups, x, GroupSummary::Products(x, false))?)
    }
}
