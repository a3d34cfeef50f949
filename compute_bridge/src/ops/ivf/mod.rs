//! Probes an inverted file: each query reads the lists of its nearest centroids, and keeps the rows that
//! their codes cannot rule out of its first k.

mod cpu;
mod gpu;
mod lists;
mod registration;
mod route;
mod shortlist;

use parking_lot::Mutex;

pub use self::lists::{FilteredLists, InvertedLists, StoredLists};
pub(super) use self::registration::REGISTRATION;
pub use self::route::{ranked_centroids, remoteness};
use super::op::{Kernel, Op, Work};
use super::search::{SCANNED_QUERIES, codes};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{Dtype, Error, Input, Metric, Result};

/// For each query, the number of some lists and a row of theirs for each candidate. `None` if it needs an exact search.
pub type Candidates = Vec<Option<Vec<(usize, u32)>>>;

/// Its result is only how many queries have candidates. The candidates are left in `found`.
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
    /// A query whose [`remoteness`] is greater gets no candidates.
    pub most_remote: f32,
    /// Each run fills it anew.
    pub found: &'a Mutex<Candidates>,
}

impl Probing<'_> {
    /// Fails unless its parts fit together. For the cosine, the queries must have the norm 1.
    pub fn checked(self) -> Result<Self> {
        let is_whole = |values: &[f32]| self.width > 0 && values.len().is_multiple_of(self.width);
        let fits = is_whole(self.centroids)
            && is_whole(self.queries)
            && self.width <= codes::WIDEST
            && self.k > 0;
        match fits && self.parts.iter().all(|it| it.lists.is_valid(self.lists(), self.width)) {
            true => Ok(self),
            false => Err(Error::Invalid("the lists of an index do not fit its centroids".into())),
        }
    }

    fn lists(&self) -> usize {
        self.centroids.len() / self.width
    }

    fn leave(&self, found: Candidates, out: &mut [u64]) {
        out.fill(found.iter().flatten().count() as u64);
        *self.found.lock() = found;
    }
}

impl Op for Probing<'_> {
    type Output = u64;
    type Variant = ();

    const NAME: &'static str = "ivf";
    const DTYPE: Dtype = Dtype::F32;
    const KERNELS: &'static [Kernel<()>] = &Kernel::pair("ivf_rayon", "ivf_probe");
    const SHADERS: &'static [&'static str] = gpu::SHADERS;
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        let (Self { k, width, metric, .. }, rows) =
            (self, self.parts.iter().map(|it| it.lists.rows.len()).sum::<usize>());
        let (lists, queries) = (self.lists(), self.queries.len() / width);
        let probes = (self.probes_for)(*k as f64).unwrap_or(lists);
        format!(
            "{k} of [{rows}, {width}] by {metric} for [{queries}, {width}], from at least {probes} of {lists} lists"
        )
    }

    fn output_len(&self) -> usize {
        1
    }

    fn work(&self) -> Work {
        let (lists, queries) = (self.lists(), self.queries.len() / self.width);
        let share = (self.probes_for)(self.k as f64).unwrap_or(lists) as f64 / lists.max(1) as f64;
        let codes: usize = self.parts.iter().map(|it| it.lists.codes.len()).sum();
        let bytes = queries as f64 * (size_of_val(self.centroids) as f64 + share * codes as f64);
        let family = if queries <= SCANNED_QUERIES { "few queries" } else { "many queries" };
        Work { family, flops: 2.0 * bytes, bytes }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.parts.iter().map(|it| Input::new(it.lists.codes, it.owner.as_ref())).collect()
    }

    fn gpu_obstacle(&self, (): (), limits: &Limits) -> Option<String> {
        self.obstacle(limits).map(String::from)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u64]) {
        self.leave(self.read_on_cpu(throttle), out);
    }

    fn run_on_gpu(&self, (): (), job: &mut Job<'_>, out: &mut [u64]) -> Result<()> {
        job.with_host_threads(|job| self.read_on_gpu(job).map(|found| self.leave(found, out)))
    }
}
