//! Greedy k-means++ on a sample. Each round draws many candidates at once, so that their distances are one product.

use compute_bridge::{Gemm, Matrix, Placement, norm};
use datafusion::common::Result;
use rayon::prelude::*;

use super::{Points, draw};
use crate::runtime::Kernels;
use crate::types::OrFail;
use crate::types::tensor::Real;

const SAMPLED_PER_SEED: usize = 12;
const FEWEST_SAMPLED: usize = 8192;
const CANDIDATES_PER_SEED: usize = 4;
const FEWEST_CANDIDATES: usize = 16;
/// A round adds an eighth to the seeds, but at most this many.
const MOST_SEEDS_PER_ROUND: usize = 32;

/// Up to `k` of the `rows`, end to end.
pub(super) fn seeds<T: Real>(
    points: &Points<'_, T>,
    rows: &[u32],
    k: usize,
    seed: u64,
) -> Result<Vec<T>> {
    let (engine, width, random) =
        (points.engine, points.width, &mut fastrand::Rng::with_seed(seed));
    let wanted = FEWEST_SAMPLED.max(k.saturating_mul(SAMPLED_PER_SEED));
    let fitting = engine.memory.share(wanted.saturating_mul(width * size_of::<T>()))
        / (width * size_of::<T>());
    let sampled = draw(rows.len(), fitting.max(k).min(rows.len()), random);
    let Some(origin) = sampled.first().map(|&at| points.vector(rows[at])) else {
        return Ok(Vec::new());
    };
    let _held = engine.memory.reserve("k-means", sampled.len() * width * size_of::<T>())?;
    // Near the origin, distances that come from products lose few digits.
    let moved = |&at: &usize| points.vector(rows[at]).iter().zip(origin).map(|(&x, &o)| x - o);
    let sample = Vec::from_iter(sampled.iter().flat_map(moved));
    let squares = Vec::from_iter(sample.chunks(width).map(|it| norm(it).powi(2)));
    // The devices' products differ in their last bits, which could change a draw.
    let kernels = Kernels { placement: Placement::Cpu, ..points.kernels.clone() };

    let (mut seeds, mut nearest) = (vec![0], squares.clone());
    while seeds.len() < k {
        let count = (seeds.len() / 8).clamp(1, MOST_SEEDS_PER_ROUND).min(k - seeds.len());
        let totals = Vec::from_iter(nearest.iter().scan(0.0, |total, it| {
            *total += it;
            Some(*total)
        }));
        let by_distance = |_| {
            let point = random.f64() * totals[totals.len() - 1];
            totals.partition_point(|&it| it <= point).min(totals.len() - 1)
        };
        let candidates = Vec::from_iter(
            (0..FEWEST_CANDIDATES.max(CANDIDATES_PER_SEED * count)).map(by_distance),
        );
        let values = Vec::from_iter(
            candidates.iter().flat_map(|&at| &sample[at * width..][..width]).copied(),
        );
        let matrix = |values, rows| Matrix::new(values, rows, width).or_fail();
        let product = Gemm::new(
            matrix(&values, candidates.len())?,
            matrix(&sample, sampled.len())?.transposed(),
        );
        let products = kernels.run(engine, &product.or_fail()?)?;
        let distances = |candidate: usize| {
            let (own, products) =
                (squares[candidates[candidate]], &products[candidate * squares.len()..]);
            squares
                .iter()
                .zip(products)
                .map(move |(square, it)| (own + square - 2.0 * it.widened()).max(0.0))
        };
        let before = seeds.len();
        for _ in 0..count {
            let gain = |candidate| {
                distances(candidate)
                    .zip(&nearest)
                    .map(|(new, old)| (old - new).max(0.0))
                    .sum::<f64>()
            };
            let gains: Vec<_> = engine
                .in_parallel(|| Ok((0..candidates.len()).into_par_iter().map(gain).collect()))?;
            let best = (0..gains.len())
                .filter(|&it| gains[it] > 0.0)
                .max_by(|&a, &b| gains[a].total_cmp(&gains[b]));
            if let Some(best) = best {
                nearest.iter_mut().zip(distances(best)).for_each(|(old, new)| *old = old.min(new));
                nearest[candidates[best]] = 0.0;
                seeds.push(candidates[best]);
            }
        }
        if seeds.len() == before {
            break;
        }
    }
    Ok(seeds.into_iter().flat_map(|at| points.vector(rows[sampled[at]])).copied().collect())
}
