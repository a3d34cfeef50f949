//! Screening on the CPU: row by row for a few queries, and as tiles of a product for more.

use std::array::from_fn;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use rayon::prelude::*;

use super::ending::Cells;
use super::interval::Interval;
use super::leaders::Summing;
use super::round::{Hit, Room, Round, Screen, key_of, merit};
use super::{SCANNED_QUERIES, Search, codes};
use crate::backend::Throttle;
use crate::ops::gemm::Gemm;
use crate::ops::op::Op;
use crate::tensor::{Element, Matrix, Metric, Result, steps, vectorised};

const TILE_ROWS: usize = 256;
const TILE_QUERIES: usize = 256;
/// How many keys are compared without a branch.
const LANES: usize = 32;
const LIMITS_PER_TASK: usize = 1 << 13;
const PREFETCHED_BYTES: usize = 1536;

pub(super) struct CpuScreen<'a, T> {
    search: &'a Search<'a, T>,
    throttle: &'a Throttle<'a>,
    hits: Vec<Hit>,
    tickets: Vec<u32>,
    /// The [`merit`] of each cell's limit.
    limits: Vec<AtomicU32>,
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
        let hits = self
            .each_tile(round, round.capacity, |queries, tile| self.hits_of(round, queries, tile))?;
        Ok(hits.map(|hits| {
            self.hits = hits.concat();
            &self.hits[..]
        }))
    }

    /// A tile lists its pairs against the limits so far, and the final limits then thin them out.
    fn best_of_cells(
        &mut self,
        round: &Round<'_, T>,
        cells: Cells<'_>,
        _: &[[T; 4]],
    ) -> Result<Option<&[u32]>> {
        let count = round.queries.len();
        let (limits, seats) = (zeros(cells.len(count)), zeros(cells.len(count)));
        let hits =
            self.each_tile(round, round.capacity.saturating_add(seats.len()), |queries, tile| {
                self.contenders(round, cells, &limits, queries, tile)
            })?;
        let unseated = |hit: &Hit| {
            let (query, place) = (hit.query as usize, hit.place as usize);
            let cell = cells.of(query, round.block.position(place), count);
            let stays = merit(hit.floor::<T>()) >= limits[cell].load(Ordering::Relaxed);
            stays
                .then(|| seats[cell].swap(round.ticket(query, place), Ordering::Relaxed))
                .filter(|&it| it != 0)
        };
        let Some(hits) = hits else { return Ok(None) };
        let rivals: Vec<_> =
            hits.par_iter().flat_map_iter(|hits| hits.iter().filter_map(unseated)).collect();
        self.tickets = seats.into_iter().map(AtomicU32::into_inner).chain(rivals).collect();
        Ok(Some(&self.tickets))
    }

    fn lower_limits(&mut self, round: &Round<'_, T>, cells: Cells<'_>) -> Result<()> {
        self.limits.resize_with(cells.len(round.queries.len()), AtomicU32::default);
        let lower = |queries: &Range<usize>, tile: &mut Workspace<T>| {
            self.contenders(round, cells, &self.limits, queries, tile);
            Vec::new()
        };
        self.each_tile(round, 0, lower).map(drop)
    }

    fn sums_of_limits(&mut self, summing: &Summing) -> Result<Vec<Option<Interval>>> {
        let (mut limits, queries) = (std::mem::take(&mut self.limits), summing.spreads.len());
        limits.resize_with(summing.groups * queries, AtomicU32::default);
        let sum = |own: &[AtomicU32]| summing.sum(own.iter().map(|it| it.load(Ordering::Relaxed)));
        Ok(limits
            .par_chunks(queries)
            .with_min_len(LIMITS_PER_TASK.div_ceil(queries))
            .map(sum)
            .collect())
    }
}

fn zeros(len: usize) -> Vec<AtomicU32> {
    (0..len).map(|_| AtomicU32::new(0)).collect()
}

impl<'a, T: Element> CpuScreen<'a, T> {
    pub const ROOM: Room =
        Room { vectors: u32::MAX as usize, hits: usize::MAX, coarseness: 0.0, most_k_sifted: 0 };

    pub fn new(search: &'a Search<'a, T>, throttle: &'a Throttle<'a>) -> Self {
        Self { search, throttle, hits: Vec::new(), tickets: Vec::new(), limits: Vec::new() }
    }

    /// What `hits_of` finds in the sums of each tile, or `None` if that is more than `most`.
    fn each_tile(
        &self,
        round: &Round<'_, T>,
        most: usize,
        hits_of: impl Fn(&Range<usize>, &mut Workspace<T>) -> Vec<Hit> + Sync,
    ) -> Result<Option<Vec<Vec<Hit>>>> {
        let query_tiles: Vec<_> = steps(round.queries.len(), TILE_QUERIES).collect();
        let stripe = round.stripes[0];
        let tiles = stripe.len.div_ceil(TILE_ROWS) * query_tiles.len();
        let found = AtomicUsize::new(0);
        let screen = |workspace: &mut Workspace<T>, tile: usize| {
            let first = tile / query_tiles.len() * TILE_ROWS;
            let queries = &query_tiles[tile % query_tiles.len()];
            workspace.places.clear();
            workspace.places.extend(stripe.places(first..stripe.len.min(first + TILE_ROWS)));
            let own = round.queries.start + queries.start..round.queries.start + queries.end;
            let positions = workspace.places.iter().map(|&place| round.block.position(place));
            if self.search.labels.is_some_and(|labels| labels.part(own, positions)) {
                return Some(Vec::new());
            }
            self.add_up(round, queries, workspace)?;
            let hits = hits_of(queries, workspace);
            (found.fetch_add(hits.len(), Ordering::Relaxed) + hits.len() <= most).then_some(hits)
        };
        let workspace = || Workspace { places: Vec::new(), rows: Vec::new(), sums: Vec::new() };
        let hits = (0..tiles).into_par_iter().map_init(workspace, screen).collect();
        self.throttle.cancel.check().map(|()| hits)
    }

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

        sums.resize(places.len() * queries.len(), T::zero());
        if let Some(own) = block.codes {
            let (rows, len) =
                (places.iter().map(|&it| own.row(block.row(it), width)), codes::row_bytes(width));
            let probes = &round.coded_probes[queries.start * len..queries.end * len];
            return self.throttle.chunk(|| {
                scan(
                    rows,
                    probes,
                    sums,
                    #[inline(always)]
                    |x, y| T::rounded(codes::product(x, y).into()),
                )
            });
        }
        let vectors = block.vectors(places);
        if self.search.metric == Metric::L1 {
            return self.throttle.chunk(|| {
                scan(
                    vectors.iter().copied(),
                    probes,
                    sums,
                    #[inline(always)]
                    |x, y| screening_sum(x, y, |x, y| (x - y).abs()),
                )
            });
        }
        if queries.len() <= SCANNED_QUERIES {
            return self.throttle.chunk(|| {
                scan(
                    vectors.iter().copied(),
                    probes,
                    sums,
                    #[inline(always)]
                    |x, y| screening_sum(x, y, |x, y| x * y),
                )
            });
        }
        rows.clear();
        vectors.iter().for_each(|vector| rows.extend_from_slice(vector));
        let rows = Matrix::new(rows, places.len(), width).ok()?;
        let probes = Matrix::new(probes, queries.len(), width).ok()?;
        Gemm::new(rows, probes.transposed()).ok()?.run_on_cpu(self.throttle, sums);
        self.throttle.cancel.check().ok()
    }

    /// What a row's sums are multiplied by, and its norm. `None` if it has no key.
    #[inline(always)]
    fn row_terms(&self, round: &Round<'_, T>, place: usize) -> Option<[T; 2]> {
        let (norm, is_cosine) = (round.block.norm(place), self.search.metric == Metric::Cosine);
        let has_key = norm > T::zero() || (norm == T::zero() && !is_cosine);
        has_key.then(|| [if is_cosine { norm.recip() } else { T::one() }, norm])
    }

    fn hits_of(
        &self,
        round: &Round<'_, T>,
        queries: &Range<usize>,
        tile: &Workspace<T>,
    ) -> Vec<Hit> {
        let (terms, block) = (&round.terms[queries.clone()], round.block);
        // The members of a group all meet its queries.
        let meets = |query, place| {
            block.members.is_some()
                || self.search.admits(round.queries.start + query, block.position(place))
        };
        let mut hits = Vec::new();
        for (&place, sums) in tile.places.iter().zip(tile.sums.chunks(queries.len())) {
            let Some(row) = self.row_terms(round, place) else { continue };
            let pairs =
                || sums.iter().zip(terms).map(|(&sum, terms)| (floor(row, terms, sum), terms[3]));
            // Most rows have no hit, and this first look needs no branch.
            if pairs().fold(false, |any, (floor, limit)| any | (floor <= limit)) {
                for (query, (floor, limit)) in queries.clone().zip(pairs()) {
                    if floor <= limit && meets(query, place) {
                        hits.push(Hit::new(query, place, floor));
                    }
                }
            }
        }
        hits
    }

    /// As `cells.wgsl`, for one run of rows of a group at a time. A hit has its lower key for a floor.
    fn contenders(
        &self,
        round: &Round<'_, T>,
        cells: Cells<'_>,
        limits: &[AtomicU32],
        queries: &Range<usize>,
        tile: &mut Workspace<T>,
    ) -> Vec<Hit> {
        vectorised(
            #[inline(always)]
            || self.contenders_inlined(round, cells, limits, queries, tile),
        )
    }

    #[inline(always)]
    fn contenders_inlined(
        &self,
        round: &Round<'_, T>,
        cells: Cells<'_>,
        limits: &[AtomicU32],
        queries: &Range<usize>,
        Workspace { places, sums, .. }: &mut Workspace<T>,
    ) -> Vec<Hit> {
        let (count, width) = (round.queries.len(), queries.len());
        let terms: [Vec<T>; 8] = from_fn(|term| {
            round.terms[term / 4 * count..][queries.clone()].iter().map(|it| it[term % 4]).collect()
        });
        let cell = |query, place| cells.of(query, round.block.position(place), count);
        let (mut hits, mut lowest, mut first) = (Vec::new(), vec![T::zero(); width], 0);
        for run in places.chunk_by(|&a, &b| cell(0, a) == cell(0, b)) {
            let keys = &mut sums[first * width..][..run.len() * width];
            first += run.len();
            lowest.fill(T::infinity());
            for (&place, keys) in run.iter().zip(keys.chunks_mut(width)) {
                match self.row_terms(round, place) {
                    Some(row) => bound_keys(row, &terms, keys, &mut lowest),
                    None => keys.fill(T::nan()),
                }
            }
            let lower = |query, ceiling: T| {
                let own = merit(ceiling.widened());
                let best = limits[cell(query, run[0])].fetch_max(own, Ordering::Relaxed).max(own);
                T::rounded(key_of(best).next_up().into())
            };
            if cells.is_per_query {
                lowest
                    .iter_mut()
                    .zip(queries.clone())
                    .for_each(|(it, query)| *it = lower(query, *it));
            } else {
                let limit = lower(0, least(&lowest));
                lowest.fill(limit);
            }
            for (&place, keys) in run.iter().zip(keys.chunks(width)) {
                // Few keys are within their limits, and a first look at several needs no branch.
                for (at, (keys, limits)) in keys.chunks(LANES).zip(lowest.chunks(LANES)).enumerate()
                {
                    let pairs = || (queries.start + at * LANES..).zip(keys.iter().zip(limits));
                    if keys.iter().zip(limits).fold(false, |any, (key, limit)| any | (key <= limit))
                    {
                        let within = pairs().filter(|(_, (key, limit))| key <= limit);
                        hits.extend(within.map(|(query, (&key, _))| Hit::new(query, place, key)));
                    }
                }
            }
        }
        hits
    }
}

#[inline(always)]
fn floor<T: Element>([scale, norm]: [T; 2], &[gain, curve, slope, _]: &[T; 4], sum: T) -> T {
    gain * (scale * sum) + norm * (curve * norm - slope)
}

/// Turns one row's `sums` into lower bounds on its keys, and lowers `lowest` to the upper bounds.
/// A query that is not screened gets NaN. `terms` are the round's first two rows, transposed so that the loop vectorises.
#[inline(always)]
fn bound_keys<T: Element>(row: [T; 2], terms: &[Vec<T>; 8], sums: &mut [T], lowest: &mut [T]) {
    let (norm, below, above) = (row[1], T::rounded(0.125), T::rounded(1.125));
    let (len, lowest) = (sums.len(), &mut lowest[..sums.len()]);
    let [gain, curve, slope, limit, constant, linear, square, origin] = terms;
    let (gain, curve, slope, limit) = (&gain[..len], &curve[..len], &slope[..len], &limit[..len]);
    let (constant, linear) = (&constant[..len], &linear[..len]);
    let (square, origin) = (&square[..len], &origin[..len]);
    for at in 0..len {
        let key = floor(row, &[gain[at], curve[at], slope[at], limit[at]], sums[at]) + origin[at];
        let key = if limit[at] > T::zero() { key } else { T::nan() };
        let slack = constant[at] + norm * (linear[at] + norm * square[at]);
        (sums[at], lowest[at]) = (key - below * slack, lesser(lowest[at], key + above * slack));
    }
}

/// Passes over a `next` that is NaN.
#[inline(always)]
fn lesser<T: Element>(kept: T, next: T) -> T {
    if next < kept { next } else { kept }
}

#[inline(always)]
fn least<T: Element>(values: &[T]) -> T {
    let (mut lanes, (chunks, rest)) = ([T::infinity(); 16], values.as_chunks::<16>());
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(kept, &next)| *kept = lesser(*kept, next));
    }
    lanes.into_iter().chain(rest.iter().copied()).fold(T::infinity(), lesser)
}

/// Floors allow for any order of addition, so this keeps the chains short at every width.
/// A tree over the last eight would stop the compiler from vectorising the loops.
#[inline(always)]
fn screening_sum<T: Element>(a: &[T], b: &[T], term: impl Fn(T, T) -> T) -> T {
    let add = |sums: &mut [T; 8], (a, b): (&[T; 8], &[T; 8])| {
        (0..8).for_each(|at| sums[at] = sums[at] + term(a[at], b[at]))
    };
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let ((a_fours, a), (b_fours, b)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let mut sums = [[T::zero(); 8]; 4];
    for (a, b) in a_fours.iter().zip(b_fours) {
        for at in 0..4 {
            add(&mut sums[at], (&a[at], &b[at]));
        }
    }
    let mut lanes = from_fn(|at| (sums[0][at] + sums[1][at]) + (sums[2][at] + sums[3][at]));
    for eights in a.iter().zip(b) {
        add(&mut lanes, eights);
    }
    let rest = a_rest.iter().zip(b_rest).fold(T::zero(), |sum, (&a, &b)| sum + term(a, b));
    lanes.into_iter().fold(rest, |sum, lane| sum + lane)
}

fn scan<'a, X: 'a, Y, T>(
    rows: impl ExactSizeIterator<Item = &'a [X]> + Clone,
    probes: &[Y],
    sums: &mut [T],
    sum_of: impl Fn(&[X], &[Y]) -> T,
) {
    let queries = sums.len() / rows.len();
    vectorised(
        #[inline(always)]
        || {
            let row_bytes = rows.clone().next().map_or(1, size_of_val).max(1);
            let mut ahead = rows.clone().skip(PREFETCHED_BYTES.div_ceil(row_bytes));
            for (row, sums) in rows.zip(sums.chunks_mut(queries)) {
                // The processor's own prefetching stops at each page, and at each gap between rows.
                ahead.next().into_iter().for_each(platform::prefetch);
                for (query, sum) in sums.iter_mut().enumerate() {
                    *sum = sum_of(row, &probes[query * row.len()..][..row.len()]);
                }
            }
        },
    );
}
