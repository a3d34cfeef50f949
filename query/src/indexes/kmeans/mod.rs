//! Lloyd's k-means. Rows are assigned by an exact search, so a seed gives the same clusters on any device.

mod seeding;

use compute_bridge::{
    Cells, Ending, FlatIndex, Grouping, Metric, Order, PairList, Part, RowList, Search, Selection,
    norm,
};
use datafusion::common::{Result, exec_err};
use rayon::prelude::*;

use crate::runtime::{Engine, Kernels};
use crate::types::OrFail;
use crate::types::tensor::Real;

/// What a search holds for each row that it assigns.
const ASSIGNING_BYTES_PER_ROW: usize = 128;
const MOST_ASSIGNED_ROWS: usize = 1 << 20;
const ROWS_PER_TASK: usize = 1 << 14;
const UNASSIGNED: u32 = u32::MAX;

/// Some finite vectors.
pub(crate) struct Points<'a, T> {
    engine: &'a Engine,
    kernels: &'a Kernels,
    index: &'a FlatIndex<T>,
    width: usize,
    /// The rows of the index that they are, a search at a time.
    batches: Vec<Batch>,
}

struct Batch {
    rows: RowList,
    each_alone: Grouping,
}

impl Batch {
    fn new(rows: &[u32]) -> Result<Self> {
        let each_alone = Grouping::new((0..rows.len() as u32).collect()).lasting();
        Ok(Self { rows: RowList::new(rows.to_vec()).or_fail()?.lasting(), each_alone })
    }
}

/// No cluster is empty.
pub(crate) struct Clusters<T> {
    /// End to end.
    pub centroids: Vec<T>,
    /// How many rows are nearest to each.
    pub sizes: Vec<usize>,
}

impl<'a, T: Real> Points<'a, T> {
    /// The `rows` of `index`, which ascend.
    pub fn new(
        engine: &'a Engine,
        kernels: &'a Kernels,
        (index, width): (&'a FlatIndex<T>, usize),
        rows: &[u32],
    ) -> Result<Self> {
        let most = engine.memory.share(MOST_ASSIGNED_ROWS * ASSIGNING_BYTES_PER_ROW)
            / ASSIGNING_BYTES_PER_ROW;
        let batches = rows.chunks(most.max(1)).map(Batch::new).collect::<Result<_>>()?;
        Ok(Self { engine, kernels, index, width, batches })
    }

    fn rows(&self) -> Vec<u32> {
        self.batches.iter().flat_map(|batch| batch.rows.iter().copied()).collect()
    }

    /// The number of each one's nearest centroid, or of the first of those.
    pub fn nearest(&self, centroids: &[T]) -> Result<Vec<u32>> {
        let part = Part {
            values: Box::new(Vec::from_iter(centroids.iter().map(|it| it.widened()))),
            rows: centroids.len() / self.width,
            nulls: Vec::new(),
        };
        let (centroids, mut labels) =
            (self.engine.bridge.build_index(self.width, vec![part]).or_fail()?, Vec::new());
        self.batches
            .iter()
            .try_for_each(|batch| self.assign(batch, &centroids, &mut labels))
            .map(|()| labels)
    }

    fn assign(
        &self,
        batch: &Batch,
        centroids: &FlatIndex<f64>,
        labels: &mut Vec<u32>,
    ) -> Result<()> {
        let _held =
            self.engine.memory.reserve("k-means", batch.rows.len() * ASSIGNING_BYTES_PER_ROW)?;
        let items = [Selection { index: self.index, rows: Some(&batch.rows) }];
        let cells = Cells {
            groups: &batch.each_alone,
            is_per_query: false,
            keeps_ties: false,
            needs_distances: false,
            leaders: None,
        };
        let list = PairList::new(4 * batch.rows.len() + 64 * centroids.rows());
        let search = Search::new(Metric::L2, Order::default(), 1, centroids, &items);
        self.kernels.run(
            self.engine,
            &search.and_then(|it| it.ending(Ending::Cells(cells), &list)).or_fail()?,
        )?;
        let Some(pairs) = list.take() else {
            // Screening has told too few centroids apart. One row alone always fits.
            let mut parts = batch.rows.chunks(batch.rows.len().div_ceil(16));
            return parts.try_for_each(|rows| self.assign(&Batch::new(rows)?, centroids, labels));
        };
        self.engine.in_parallel(|| {
            labels.par_extend(
                pairs.par_iter().with_min_len(ROWS_PER_TASK).map(|pair| pair.query as u32),
            );
            Ok(())
        })
    }

    /// `k` clusters, or one for each distinct vector if those are fewer. `report` gets each iteration's mean squared distance.
    pub fn cluster(
        &self,
        k: usize,
        iterations: usize,
        seed: u64,
        report: impl Fn(usize, f64),
    ) -> Result<Clusters<T>> {
        let (rows, width) = (self.rows(), self.width);
        let _held = self
            .engine
            .memory
            .reserve("k-means", 32 * rows.len() + 24 * k.min(rows.len()) * width)?;
        let squares = self.engine.in_parallel(|| {
            Ok(rows.par_iter().map(|&row| norm(self.vector(row)).powi(2)).sum::<f64>())
        })?;
        if !squares.is_finite() {
            return exec_err!(
                "kmeans: a vector has a NaN, an infinity, or values too large to square"
            );
        }
        let mut centroids = seeding::seeds(self, &rows, k, seed)?;
        centroids
            .resize(k.min(rows.len()) * width, centroids.first().copied().unwrap_or(T::zero()));
        let (mut labels, mut sizes) = self.assign_to_all(&rows, &mut centroids)?;
        let (mut sums, mut summed) = (vec![0.0; centroids.len()], vec![UNASSIGNED; rows.len()]);
        for iteration in 1..=iterations {
            self.move_rows(&rows, [&summed, &labels], &mut sums)?;
            let mut explained = 0.0;
            for ((centroid, sums), &size) in
                centroids.chunks_mut(width).zip(sums.chunks(width)).zip(&sizes)
            {
                centroid
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(slot, sum)| *slot = T::rounded(sum / size as f64));
                explained += norm(sums).powi(2) / size as f64;
            }
            summed = labels;
            (labels, sizes) = self.assign_to_all(&rows, &mut centroids)?;
            let is_settled = labels == summed;
            report(
                if is_settled { iterations } else { iteration },
                (squares - explained).max(0.0) / rows.len() as f64,
            );
            if is_settled {
                break;
            }
        }
        Ok(Clusters { centroids, sizes })
    }

    fn vector(&self, row: u32) -> &[T] {
        self.index.vector(row as usize)
    }

    /// Each row's cluster, and their sizes. A centroid that gets no row moves to one that is far from its own, or else is dropped.
    fn assign_to_all(
        &self,
        rows: &[u32],
        centroids: &mut Vec<T>,
    ) -> Result<(Vec<u32>, Vec<usize>)> {
        let width = self.width;
        loop {
            let (labels, mut sizes) = (self.nearest(centroids)?, vec![0; centroids.len() / width]);
            labels.iter().for_each(|&label| sizes[label as usize] += 1);
            let empty = Vec::from_iter((0..sizes.len()).filter(|&it| sizes[it] == 0));
            if empty.is_empty() {
                return Ok((labels, sizes));
            }
            let distance = |(&row, &label): (&u32, &u32)| {
                let distance = Metric::L2
                    .between(self.vector(row), &centroids[label as usize * width..][..width]);
                distance.filter(|&it| it > 0.0).map(|it| (it, row))
            };
            let mut farthest: Vec<_> = self
                .engine
                .in_parallel(|| Ok(rows.par_iter().zip(&labels).filter_map(distance).collect()))?;
            farthest.sort_by(|a, b| b.0.total_cmp(&a.0));
            farthest.dedup_by(|a, b| self.vector(a.1) == self.vector(b.1));
            for (&cluster, &(_, row)) in empty.iter().zip(&farthest) {
                centroids[cluster * width..][..width].copy_from_slice(self.vector(row));
            }
            for &cluster in empty.iter().rev().filter(|_| farthest.is_empty()) {
                centroids.drain(cluster * width..(cluster + 1) * width);
            }
        }
    }

    /// Brings the `sums` of the clusters from the labels `before` to those `after`. Soon few rows move.
    fn move_rows(
        &self,
        rows: &[u32],
        [before, after]: [&[u32]; 2],
        sums: &mut [f64],
    ) -> Result<()> {
        let mut moves = vec![Vec::new(); sums.len() / self.width];
        for ((&row, &from), &to) in
            rows.iter().zip(before).zip(after).filter(|((_, from), to)| from != to)
        {
            moves[to as usize].push((row, 1.0f32));
            moves.get_mut(from as usize).into_iter().for_each(|own| own.push((row, -1.0)));
        }
        self.engine.in_parallel(|| {
            sums.par_chunks_mut(self.width).zip(moves).for_each(|(sums, moves)| {
                for (at, &(row, sign)) in moves.iter().enumerate() {
                    // The rows lie all over memory.
                    moves.get(at + 2).inspect(|(ahead, _)| platform::prefetch(self.vector(*ahead)));
                    sums.iter_mut()
                        .zip(self.vector(row))
                        .for_each(|(sum, value)| *sum += f64::from(sign) * value.widened());
                }
            });
            Ok(())
        })
    }
}

/// `count` of the numbers below `len`, in any order.
pub(crate) fn draw(len: usize, count: usize, random: &mut fastrand::Rng) -> Vec<usize> {
    let mut drawn = random.choose_multiple(0..len, count);
    random.shuffle(&mut drawn);
    drawn
}
