//! Means and covariances over a stream of rows.

use faer::{MatMut, MatRef};

use crate::{Context, Dense, Result};

const BLOCK_ROWS: usize = 1024;

/// Each block of rows is centred on its own mean before it is multiplied, and blocks are merged by
/// Chan, Golub and LeVeque's formula, so a large mean cancels nothing.
#[derive(Debug, Clone)]
pub struct Moments {
    width: usize,
    /// The first row. Everything else is relative to it, and so keeps its low digits.
    origin: Vec<f64>,
    pending: Vec<f64>,
    count: f64,
    mean: Vec<f64>,
    /// The sums of products of deviations. Empty until there are some.
    scatter: Vec<f64>,
}

impl Moments {
    /// For rows of `width` values, at least one.
    pub fn new(width: usize) -> Self {
        let [origin, pending, scatter] = Default::default();
        Self { width, origin, pending, count: 0.0, mean: vec![0.0; width], scatter }
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        (2 * self.width + self.pending.capacity() + self.scatter.len()) * size_of::<f64>()
    }

    /// Adds one row.
    pub fn push(&mut self, context: Context<'_>, row: &[f64]) -> Result<()> {
        if self.origin.is_empty() {
            self.origin = row.to_vec();
        }
        self.pending.extend(row.iter().zip(&self.origin).map(|(value, origin)| value - origin));
        if self.pending.len() >= BLOCK_ROWS * self.width { self.reduce(context) } else { Ok(()) }
    }

    /// What [`merge`](Self::merge) takes. There has been a row.
    pub fn state(&mut self, context: Context<'_>) -> Result<Vec<f64>> {
        self.reduce(context)?;
        Ok([&[self.count], &self.origin[..], &self.mean, &self.scatter].concat())
    }

    /// Adds the rows of another of the same width.
    pub fn merge(&mut self, context: Context<'_>, state: &[f64]) -> Result<()> {
        self.reduce(context)?;
        let (origin, rest) = state[1..].split_at(self.width);
        let (mean, scatter) = rest.split_at(self.width);
        if self.origin.is_empty() {
            self.origin = origin.to_vec();
        }
        let mean: Vec<f64> =
            (0..self.width).map(|at| origin[at] - self.origin[at] + mean[at]).collect();
        self.add_group(state[0], &mean);
        self.scatter.iter_mut().zip(scatter).for_each(|(own, other)| *own += other);
        Ok(())
    }

    /// Adds `count` rows whose deviations from `centre` have the Gram matrix `gram`, which is followed
    /// by their sums. Few digits are lost if the centre lies within their spread of their mean.
    pub fn add_gram(&mut self, count: f64, centre: &[f64], gram: &[f64]) {
        let (products, sums) = gram.split_at(self.width * self.width);
        if self.origin.is_empty() {
            self.origin = centre.to_vec();
        }
        let mean = (0..self.width).map(|at| centre[at] - self.origin[at] + sums[at] / count);
        self.add_group(count, &Vec::from_iter(mean));
        let rows = self.scatter.chunks_mut(self.width).zip(products.chunks(self.width));
        for ((row, products), across) in rows.zip(sums) {
            let offset = across / count;
            for ((own, product), along) in row.iter_mut().zip(products).zip(sums) {
                *own += product - offset * along;
            }
        }
    }

    fn reduce(&mut self, context: Context<'_>) -> Result<()> {
        let (width, rows) = (self.width, self.pending.len() / self.width);
        if rows == 0 {
            return Ok(());
        }
        let mut mean = vec![0.0; width];
        for row in self.pending.chunks(width) {
            mean.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        }
        mean.iter_mut().for_each(|sum| *sum /= rows as f64);
        for row in self.pending.chunks_mut(width) {
            row.iter_mut().zip(&mean).for_each(|(value, mean)| *value -= mean);
        }
        self.add_group(rows as f64, &mean);
        let centred = MatRef::from_row_major_slice(&self.pending, rows, width);
        let scatter = MatMut::from_column_major_slice_mut(&mut self.scatter, width, width);
        context.add_product(scatter, 1.0, centred.transpose(), centred)?;
        self.pending.clear();
        Ok(())
    }

    /// Adds `count` rows as if all lay at their `mean`.
    fn add_group(&mut self, count: f64, mean: &[f64]) {
        let shift: Vec<f64> = mean.iter().zip(&self.mean).map(|(other, own)| other - own).collect();
        let share = count / (self.count + count);
        self.scatter.resize(self.width * self.width, 0.0);
        for (row, across) in self.scatter.chunks_mut(self.width).zip(&shift) {
            let weight = across * self.count * share;
            row.iter_mut().zip(&shift).for_each(|(sum, along)| *sum += weight * along);
        }
        self.mean.iter_mut().zip(&shift).for_each(|(own, shift)| *own += shift * share);
        self.count += count;
    }

    /// The sample covariances, or `None` with fewer than two rows.
    pub fn covariance(&mut self, context: Context<'_>) -> Result<Option<Dense>> {
        self.reduce(context)?;
        // Reading one triangle makes the result exactly symmetric.
        let at = |i: usize, j: usize| {
            self.scatter[i.min(j) * self.width + i.max(j)] / (self.count - 1.0)
        };
        Ok((self.count > 1.0).then(|| Dense::from_fn(self.width, self.width, at)))
    }

    /// Pearson's correlations, which are NaN for a column whose variance is 0 or out of range.
    pub fn correlation(&mut self, context: Context<'_>) -> Result<Option<Dense>> {
        let Some(covariance) = self.covariance(context)? else { return Ok(None) };
        let covariance = covariance.view();
        Ok(Some(Dense::from_fn(self.width, self.width, |i, j| {
            match covariance[(i, j)] / (covariance[(i, i)].sqrt() * covariance[(j, j)].sqrt()) {
                _ if !covariance[(i, i)].is_normal() || !covariance[(j, j)].is_normal() => f64::NAN,
                _ if i == j => 1.0,
                other => other.clamp(-1.0, 1.0),
            }
        })))
    }

    /// The mean, the `k` directions of most variance as rows, and their variances. `k` is at most the width.
    pub fn principal_components(
        &mut self,
        context: Context<'_>,
        k: usize,
    ) -> Result<Option<[Dense; 3]>> {
        let Some(covariance) = self.covariance(context)? else { return Ok(None) };
        let [values, vectors] = context.eigh(&covariance)?;
        let last = self.width - 1;
        Ok(Some([
            Dense::from_fn(1, self.width, |_, at| self.origin[at] + self.mean[at]),
            Dense::from_fn(k, self.width, |rank, at| vectors.view()[(at, last - rank)]),
            Dense::from_fn(1, k, |_, rank| values.values()[last - rank].max(0.0)),
        ]))
    }
}
