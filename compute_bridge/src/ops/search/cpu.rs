//! Screening on the CPU: row by row for a few queries, and as tiles of a product for more.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::round::{Hit, Round, Screen};
use super::{SCANNED_QUERIES, Search};
use crate::backend::Throttle;
use crate::ops::gemm::Gemm;
use crate::ops::op::Op;
use crate::tensor::{Element, Matrix, Metric, Result, lane_sum, steps};

const TILE_ROWS: usize = 256;
const TILE_QUERIES: usize = 256;
/// Enough independent sums to hide the latency of an addition.
const LANES: usize = 32;

pub(super) struct CpuScreen<'a, T> {
    pub search: &'a Search<'a, T>,
    pub throttle: &'a Throttle<'a>,
    pub hits: Vec<Hit>,
}

/// What one thread keeps from tile to tile.
struct Workspace<T> {
    places: Vec<usize>,
    rows: Vec<T>,
    /// For each place, one for each query.
    sums: Vec<T>,
}

impl<T: Element> Screen<T> for CpuScreen<'_, T> {
    fn run(&mut self, round: &Round<'_, T>) -> Result<Option<&[Hit]>> {
        let query_tiles: Vec<_> = steps(round.queries.len(), TILE_QUERIES).collect();
        let stripe = round.stripes[0];
        let tiles = stripe.len.div_ceil(TILE_ROWS) * query_tiles.len();
        let found = AtomicUsize::new(0);
        let screen = |workspace: &mut Workspace<T>, tile: usize| {
            let first = tile / query_tiles.len() * TILE_ROWS;
            let queries = &query_tiles[tile % query_tiles.len()];
            workspace.places.clear();
            workspace.places.extend(
                (first..stripe.len.min(first + TILE_ROWS)).map(|index| stripe.place(index)),
            );
            self.add_up(round, queries, workspace)?;
            let hits = self.hits_of(round, queries, workspace);
            (found.fetch_add(hits.len(), Ordering::Relaxed) + hits.len() <= round.capacity)
                .then_some(hits)
        };
        let workspace = || Workspace { places: Vec::new(), rows: Vec::new(), sums: Vec::new() };
        let hits: Option<Vec<_>> = (0..tiles).into_par_iter().map_init(workspace, screen).collect();
        self.throttle.cancel.check()?;
        Ok(hits.map(|hits| {
            self.hits = hits.concat();
            &self.hits[..]
        }))
    }
}

impl<T: Element> CpuScreen<'_, T> {
    /// `None` once the search is cancelled.
    fn add_up(
        &self,
        round: &Round<'_, T>,
        queries: &Range<usize>,
        workspace: &mut Workspace<T>,
    ) -> Option<()> {
        let Workspace { places, rows, sums } = workspace;
        let width = self.search.width();
        let block = round.block;
        let probes = &round.probes[queries.start * width..queries.end * width];
        let vector = |place: &usize| {
            block.selection.index.vector(block.selection.row_at(block.places.start + place))
        };
        sums.resize(places.len() * queries.len(), T::zero());
        if self.search.metric == Metric::L1 {
            return self
                .throttle
                .chunk(|| scan(places.iter().map(vector), probes, sums, |x, y| (x - y).abs()));
        }
        if queries.len() <= SCANNED_QUERIES {
            return self
                .throttle
                .chunk(|| scan(places.iter().map(vector), probes, sums, |x, y| x * y));
        }
        rows.clear();
        places.iter().for_each(|place| rows.extend_from_slice(vector(place)));
        let rows = Matrix::new(rows, places.len(), width).ok()?;
        let probes = Matrix::new(probes, queries.len(), width).ok()?;
        Gemm::new(rows, probes.transposed()).ok()?.run_on_cpu(self.throttle, sums);
        self.throttle.cancel.check().ok()
    }

    fn hits_of(
        &self,
        round: &Round<'_, T>,
        queries: &Range<usize>,
        workspace: &Workspace<T>,
    ) -> Vec<Hit> {
        let terms = &round.terms[queries.clone()];
        let block = round.block;
        let is_cosine = self.search.metric == Metric::Cosine;
        let mut hits = Vec::new();
        for (&place, sums) in workspace.places.iter().zip(workspace.sums.chunks(queries.len())) {
            let norm =
                block.selection.index.norms[block.selection.row_at(block.places.start + place)];
            if norm < T::zero() || (is_cosine && norm == T::zero()) {
                continue;
            }
            let scale = if is_cosine { norm.recip() } else { T::one() };
            let floor = |sum: T, &[gain, curve, slope, _]: &[T; 4]| {
                gain * (scale * sum) + norm * (curve * norm - slope)
            };
            let pairs =
                || sums.iter().zip(terms).map(|(&sum, terms)| (floor(sum, terms), terms[3]));
            // Most rows have no hit, and this first look needs no branch.
            if pairs().fold(false, |any, (floor, limit)| any | (floor <= limit)) {
                let position = block.start + block.places.start + place;
                for (query, (floor, limit)) in queries.clone().zip(pairs()) {
                    if floor <= limit && self.search.admits(round.queries.start + query, position) {
                        hits.push(Hit::new(query, place, floor));
                    }
                }
            }
        }
        hits
    }
}

fn scan<'a, T: Element>(
    rows: impl ExactSizeIterator<Item = &'a [T]>,
    probes: &[T],
    sums: &mut [T],
    term: impl Fn(T, T) -> T,
) {
    let queries = sums.len() / rows.len();
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            for (row, sums) in rows.zip(sums.chunks_mut(queries)) {
                for (query, sum) in sums.iter_mut().enumerate() {
                    *sum = lane_sum::<LANES, _, _, _>(
                        row,
                        &probes[query * row.len()..][..row.len()],
                        &term,
                    );
                }
            }
        },
    );
}
