//! Probes an inverted file: each query reads the lists of its nearest centroids, and keeps the rows that
//! their codes cannot rule out of its first k. It has no GPU kernel.

mod lists;

use parking_lot::Mutex;
use rayon::prelude::*;

use self::lists::dot;
pub use self::lists::{InvertedLists, StoredLists};
use super::op::{Kernel, Op, Work};
use super::registration::Registration;
use super::search::codes;
use crate::backend::Throttle;
use crate::tensor::{Dtype, Error, Metric, Result, lane_sum};

/// One thread reads this much sooner than another could wake.
const BYTES_PER_TASK: usize = 1 << 20;
/// The rows just after the first n are found about as rarely as the first so many times n are on average.
const TAIL: usize = 4;
const ENTRIES_FETCHED_AHEAD: usize = 4;

/// Some lists, and a bit for each row that is set if it may be found. Without bits, all may.
pub type FilteredLists<'a> = (StoredLists<'a>, Option<&'a [u8]>);

/// For each query, the number of some lists and a row of theirs for each candidate. `None` if it would need too many probes.
pub type Candidates = Vec<Option<Vec<(usize, u32)>>>;

/// Its result is only a count. The candidates are left in `found`.
#[derive(Clone, Copy)]
pub struct Probing<'a> {
    /// Of the centroids and the lists.
    pub metric: Metric,
    /// The length of a vector.
    pub width: usize,
    /// End to end.
    pub centroids: &'a [f32],
    /// All are made with those centroids.
    pub parts: &'a [FilteredLists<'a>],
    /// End to end.
    pub queries: &'a [f32],
    /// How many rows each is to find.
    pub k: usize,
    /// How many lists hold enough of a query's first so many rows, if not too many do.
    pub probes_for: &'a (dyn Fn(f64) -> Option<usize> + Sync),
    /// Each run fills it anew.
    pub found: &'a Mutex<Candidates>,
}

#[derive(Clone, Copy)]
struct Candidate {
    floor: f32,
    ceiling: f32,
    part: u32,
    row: u32,
}

/// The numbers of the `centroids` from the nearest to `query`, each after its key.
pub fn ranked_centroids(metric: Metric, centroids: &[f32], query: &[f32]) -> Vec<(f32, usize)> {
    let mut ranked = Vec::with_capacity(centroids.len() / query.len().max(1));
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            for (number, centroid) in centroids.chunks(query.len().max(1)).enumerate() {
                let key = match metric {
                    Metric::InnerProduct => -dot(query, centroid),
                    _ => lane_sum::<32, _, _, _>(query, centroid, |x, y| (x - y) * (x - y)),
                };
                ranked.push((key, number));
            }
        },
    );
    ranked.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    ranked
}

#[inline(always)]
fn passes(bits: Option<&[u8]>, row: u32) -> bool {
    bits.is_none_or(|bits| {
        bits.get(row as usize / 8).is_some_and(|byte| byte >> (row % 8) & 1 == 1)
    })
}

impl Probing<'_> {
    /// Fails unless its parts fit together. For the cosine, the queries must have the norm 1.
    pub fn checked(self) -> Result<Self> {
        let is_whole = |values: &[f32]| self.width > 0 && values.len().is_multiple_of(self.width);
        let fits = is_whole(self.centroids)
            && is_whole(self.queries)
            && self.width <= codes::WIDEST
            && self.k > 0;
        match fits
            && self
                .parts
                .iter()
                .all(|(it, _)| it.is_valid(self.centroids.len() / self.width, self.width))
        {
            true => Ok(self),
            false => Err(Error::Invalid("the lists of an index do not fit its centroids".into())),
        }
    }

    /// How many of the `ranked` lists to read. If one row in n passes in them, the first k that pass lie among the first n·k.
    /// They lie further still if the nearest lists have too few.
    fn probes(&self, ranked: &[(f32, usize)]) -> Option<(usize, usize)> {
        let (mut rows, mut passing, mut passed_over, mut thinning) = (0, 0, 0, 1f64);
        for (probes, &(_, list)) in (1..).zip(ranked) {
            for (part, bits) in self.parts {
                let own = part.rows.get(part.entries(list)).unwrap_or_default();
                rows += own.len();
                passing +=
                    bits.map_or(own.len(), |_| own.iter().filter(|&&it| passes(*bits, it)).count());
            }
            if passing < self.k {
                passed_over = rows - passing;
                continue;
            }
            thinning = thinning.max(rows as f64 / passing as f64);
            if (self.probes_for)(self.k as f64 * thinning + (TAIL * passed_over) as f64)? <= probes
            {
                return Some((probes, passing));
            }
        }
        None
    }

    fn candidates(&self, query: &[f32], throttle: &Throttle<'_>) -> Option<Vec<(usize, u32)>> {
        let norm = Some(dot(query, query).sqrt()).filter(|norm| (1e-15..1e15).contains(norm))?;
        let ranked = ranked_centroids(self.metric, self.centroids, query);
        let (probes, rows) = throttle.chunk(|| self.probes(&ranked))??;
        let coded =
            Vec::from_iter(codes::encode_query(&Vec::from_iter(query.iter().map(|it| it / norm))));
        let gain = if self.metric == Metric::L2 { 2.0 * norm } else { norm };
        let read = |mut kept: Shortlist, &(key, list): &(f32, usize)| {
            let base = match self.metric {
                Metric::Cosine => -dot(query, &self.centroids[list * self.width..][..self.width]),
                _ => key,
            };
            throttle.chunk(|| self.read(list, (&coded, base, gain), &mut kept));
            kept
        };
        let lists_per_task = (BYTES_PER_TASK * probes).div_ceil(rows * coded.len());
        let lists = ranked[..probes].par_iter().with_min_len(lists_per_task);
        let lists: Vec<_> = lists.fold(|| Shortlist::new(self.k), read).collect();
        let mut all = Shortlist {
            kept: lists.into_iter().flat_map(|it| it.kept).collect(),
            ..Shortlist::new(self.k)
        };
        all.tighten();
        Some(all.kept.iter().map(|it| (it.part as usize, it.row)).collect())
    }

    /// An entry's key is `base`, plus its own term, less `gain` times its product with `query`.
    fn read(&self, list: usize, (query, base, gain): (&[i16], f32, f32), kept: &mut Shortlist) {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (part, (lists, bits)) in (0..).zip(self.parts) {
                    let codes_of = |entry: usize| {
                        lists.codes.get(entry * query.len()..(entry + 1) * query.len())
                    };
                    for entry in lists.entries(list).filter(|&it| passes(*bits, lists.rows[it])) {
                        codes_of(entry + ENTRIES_FETCHED_AHEAD)
                            .filter(|_| bits.is_none())
                            .into_iter()
                            .for_each(platform::prefetch);
                        let product = codes::product(codes_of(entry).unwrap_or_default(), query);
                        let (key, slack) = (
                            base + lists.terms[2 * entry] - gain * product,
                            gain * lists.terms[2 * entry + 1],
                        );
                        if key - slack <= kept.limit {
                            kept.push(Candidate {
                                floor: key - slack,
                                ceiling: key + slack,
                                part,
                                row: lists.rows[entry],
                            });
                        }
                    }
                }
            },
        );
    }
}

struct Shortlist {
    k: usize,
    /// k rows have a ceiling this low.
    limit: f32,
    kept: Vec<Candidate>,
    /// It is tightened once it has this many.
    most: usize,
}

impl Shortlist {
    fn new(k: usize) -> Self {
        Self { k, limit: f32::INFINITY, kept: Vec::new(), most: 4 * k }
    }

    fn push(&mut self, candidate: Candidate) {
        self.kept.push(candidate);
        if self.kept.len() >= self.most {
            self.tighten();
        }
    }

    fn tighten(&mut self) {
        if self.kept.len() >= self.k {
            let (_, kth, _) = self
                .kept
                .select_nth_unstable_by(self.k - 1, |a, b| a.ceiling.total_cmp(&b.ceiling));
            self.limit = self.limit.min(kth.ceiling);
            self.kept.retain(|it| it.floor <= self.limit);
            self.most = self.most.max(2 * self.kept.len());
        }
    }
}

pub(super) const REGISTRATION: Registration = Registration::of::<Probing>(&[Dtype::F32], &[]);

impl Op for Probing<'_> {
    type Output = u64;
    type Variant = ();

    const NAME: &'static str = "ivf";
    const DTYPE: Dtype = Dtype::F32;
    const KERNELS: &'static [Kernel<()>] = &[Kernel { name: "ivf_rayon", variant: None }];

    fn shape(&self) -> String {
        let (Self { k, width, metric, .. }, rows) =
            (self, self.parts.iter().map(|it| it.0.rows.len()).sum::<usize>());
        let (lists, queries) = (self.centroids.len() / width, self.queries.len() / width);
        let probes = (self.probes_for)(*k as f64).unwrap_or(lists);
        format!(
            "{k} of [{rows}, {width}] by {metric} for [{queries}, {width}], from at least {probes} of {lists} lists"
        )
    }

    fn output_len(&self) -> usize {
        1
    }

    fn work(&self) -> Work {
        let (lists, queries) = (self.centroids.len() / self.width, self.queries.len() / self.width);
        let share = (self.probes_for)(self.k as f64).unwrap_or(lists) as f64 / lists.max(1) as f64;
        let codes: usize = self.parts.iter().map(|it| it.0.codes.len()).sum();
        let bytes = queries as f64 * (size_of_val(self.centroids) as f64 + share * codes as f64);
        Work { family: "any", flops: 2.0 * bytes, bytes }
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u64]) {
        let queries = self.queries.par_chunks(self.width);
        let found: Candidates = queries.map(|query| self.candidates(query, throttle)).collect();
        out.fill(found.iter().flatten().map(|it| it.len() as u64).sum());
        *self.found.lock() = found;
    }
}
