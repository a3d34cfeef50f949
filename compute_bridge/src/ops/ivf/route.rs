//! Which lists each query reads. The host decides that for both devices.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::OnceLock;

use rayon::prelude::*;

use super::Probing;
use super::lists::dot;
use crate::backend::Throttle;
use crate::ops::search::codes;
use crate::tensor::{Metric, lane_sum, vectorised};

/// The rows just after the first n are found about as rarely as the first so many times n are on average.
const TAIL: usize = 4;
/// These stay in the first cache while the centroids pass by.
const QUERIES_PER_TASK: usize = 8;

/// An entry's key is its list's base, plus its own term, less `gain` times its product with `coded`.
pub(super) struct Route {
    /// Each after its base, from the nearest.
    pub lists: Vec<(f32, usize)>,
    /// How many rows pass in them.
    pub rows: usize,
    pub coded: Vec<i16>,
    pub gain: f32,
}

/// One list that one query reads. Mirrors `Probe` in probe.wgsl.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Probe {
    pub query: u32,
    pub list: u32,
    pub base: f32,
    pub gain: f32,
}

/// Those of all `routes`, in the order of the lists, so that a list is fetched once for all its queries.
pub(super) fn probes_of(routes: &[Option<Route>]) -> Vec<Probe> {
    let mut probes = Vec::new();
    for (query, route) in
        (0..).zip(routes).filter_map(|(query, route)| Some((query, route.as_ref()?)))
    {
        probes.extend(route.lists.iter().map(|&(base, list)| Probe {
            query,
            list: list as u32,
            base,
            gain: route.gain,
        }));
    }
    probes.par_sort_unstable_by_key(|probe| probe.list);
    probes
}

/// For each list, once a query has asked, how many rows it has and how many of them pass.
pub(super) type ListSizes = Vec<OnceLock<[usize; 2]>>;

/// For each of the `queries`, the numbers of the `centroids` from the nearest, each after its key.
pub fn ranked_centroids(
    metric: Metric,
    (centroids, width): (&[f32], usize),
    queries: &[f32],
) -> impl Iterator<Item = impl Iterator<Item = (f32, usize)>> {
    let mut keys = vec![vec![0.0; centroids.len() / width]; queries.len() / width];
    vectorised(
        #[inline(always)]
        || {
            for (number, centroid) in centroids.chunks_exact(width).enumerate() {
                for (query, keys) in queries.chunks_exact(width).zip(&mut keys) {
                    keys[number] = match metric {
                        Metric::InnerProduct => -dot(query, centroid),
                        _ => lane_sum::<32, _, _, _>(query, centroid, |x, y| (x - y) * (x - y)),
                    };
                }
            }
        },
    );
    // Only the first few are wanted, so a heap spares most of a sort.
    keys.into_iter().map(|keys: Vec<f32>| {
        let in_order = |bits: i32| i64::from(bits ^ (bits >> 31 & i32::MAX));
        let ranks = (0..)
            .zip(&keys)
            .map(|(number, key)| Reverse(in_order(key.to_bits() as i32) << 32 | number));
        let mut heap = BinaryHeap::from_iter(ranks);
        std::iter::from_fn(move || {
            heap.pop().map(|Reverse(it)| it as u32 as usize).map(|it| (keys[it], it))
        })
    })
}

/// How far `query` lies from all centroids, given the key of the nearest.
pub fn remoteness(metric: Metric, query: &[f32], key: f32) -> f32 {
    if metric == Metric::InnerProduct { key / dot(query, query).sqrt() } else { key }
}

impl Probing<'_> {
    pub(super) fn list_sizes(&self) -> ListSizes {
        vec![OnceLock::new(); self.lists()]
    }

    /// `None` for a query that needs an exact search. Runs on the current rayon pool.
    pub(super) fn routes(
        &self,
        queries: &[f32],
        sizes: &ListSizes,
        throttle: &Throttle<'_>,
    ) -> Vec<Option<Route>> {
        let of_task = |queries: &[f32]| {
            let route = || -> Vec<_> {
                let ranked = ranked_centroids(self.metric, (self.centroids, self.width), queries);
                queries
                    .chunks(self.width)
                    .zip(ranked)
                    .map(|(query, ranked)| self.route(query, ranked, sizes))
                    .collect()
            };
            throttle.chunk(route).unwrap_or_default()
        };
        queries.par_chunks(QUERIES_PER_TASK * self.width).flat_map_iter(of_task).collect()
    }

    fn route(
        &self,
        query: &[f32],
        ranked: impl Iterator<Item = (f32, usize)>,
        sizes: &ListSizes,
    ) -> Option<Route> {
        let norm = Some(dot(query, query).sqrt()).filter(|norm| (1e-15..1e15).contains(norm))?;
        let mut ranked = ranked.peekable();
        ranked
            .peek()
            .filter(|&&(key, _)| remoteness(self.metric, query, key) <= self.most_remote)?;
        let (mut lists, rows) = self.first_lists(ranked, sizes)?;
        for (base, list) in lists.iter_mut().filter(|_| self.metric == Metric::Cosine) {
            *base = -dot(query, &self.centroids[*list * self.width..][..self.width]);
        }
        let coded =
            codes::encode_query(&Vec::from_iter(query.iter().map(|it| it / norm))).collect();
        Some(Route {
            lists,
            rows,
            coded,
            gain: if self.metric == Metric::L2 { 2.0 * norm } else { norm },
        })
    }

    /// Enough of the `ranked` lists, and the rows that pass in them. If one row in n passes, the first k that pass lie
    /// among the first n·k. They lie further still if the nearest lists have too few.
    fn first_lists(
        &self,
        ranked: impl Iterator<Item = (f32, usize)>,
        sizes: &ListSizes,
    ) -> Option<(Vec<(f32, usize)>, usize)> {
        let (mut lists, mut rows, mut passing, mut passed_over, mut thinning) =
            (Vec::new(), 0, 0, 0, 1f64);
        for (key, list) in ranked {
            let [own, own_passing] = sizes[list].get_or_init(|| self.sizes_of(list));
            (rows, passing) = (rows + own, passing + own_passing);
            lists.push((key, list));
            if passing < self.k {
                passed_over = rows - passing;
                continue;
            }
            thinning = thinning.max(rows as f64 / passing as f64);
            if (self.probes_for)(self.k as f64 * thinning + (TAIL * passed_over) as f64)?
                <= lists.len()
            {
                return Some((lists, passing));
            }
        }
        None
    }

    fn sizes_of(&self, list: usize) -> [usize; 2] {
        self.parts.iter().fold([0, 0], |[rows, passing], part| {
            let own = part.lists.rows.get(part.lists.entries(list)).unwrap_or_default();
            let own_passing = part
                .passing
                .map_or(own.len(), |_| own.iter().filter(|&&it| part.passes(it)).count());
            [rows + own.len(), passing + own_passing]
        })
    }
}
