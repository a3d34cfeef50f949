//! Exact nearest neighbours.
//!
//! A device screens pairs in the column's own precision, and reports only those that [`bounds`]
//! cannot rule out. The host ranks these by the exact distance, so every device gives the same answer.

mod bounds;
mod cpu;
mod flat_index;
mod gpu;
mod kernels;
mod registration;
mod round;
mod rounds;
mod shortlist;

use std::cmp::Ordering;

use self::cpu::CpuScreen;
pub(crate) use self::flat_index::is_one_task;
pub use self::flat_index::{FlatIndex, Part, Selection};
use self::gpu::GpuScreen;
use self::kernels::Variant;
pub(super) use self::registration::REGISTRATION;
use self::round::Room;
pub use self::shortlist::Order;
use super::op::{Kernel, Op, Work};
use crate::backend::{Job, Limits, Throttle};
use crate::tensor::{Dtype, Element, Error, Input, Metric, Result};

/// For up to this many queries, reading the rows takes longer than the arithmetic.
const SCANNED_QUERIES: usize = 4;

/// Orders two equally distant items, given their positions.
pub type Ties<'a> = &'a (dyn Fn(usize, usize) -> Ordering + Sync);

/// A number for each query and for each position. A pair with equal numbers is left out.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Labels<'a> {
    pub queries: &'a [u32],
    pub items: &'a [u32],
}

/// One of a query's first k items.
#[derive(Debug, Clone, Copy)]
pub struct Neighbour {
    /// The row of the queries.
    pub query: usize,
    /// Counted through the selected rows of all indexes.
    pub position: usize,
    /// As [`Metric::between`] gives it, or `None` if either vector is NULL.
    pub distance: Option<f64>,
}

/// The first `k` items for each query. [`neighbours`](Self::neighbours) reads the result.
#[derive(Clone, Copy)]
pub struct Search<'a, T> {
    metric: Metric,
    order: Order,
    k: usize,
    queries: &'a FlatIndex<f64>,
    items: &'a [Selection<'a, T>],
    positions: usize,
    ties: Option<Ties<'a>>,
    labels: Option<Labels<'a>>,
}

/// A position and a rank, in the memory of a result.
#[derive(Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Answer {
    position: u64,
    rank: u64,
}

impl Answer {
    const NONE: Self = Self { position: u64::MAX, rank: 0 };

    fn new(position: usize, rank: u64) -> Self {
        Self { position: position as u64, rank }
    }
}

impl<'a, T: Element> Search<'a, T> {
    /// Ties go to the earlier position.
    pub fn new(
        metric: Metric,
        order: Order,
        k: usize,
        queries: &'a FlatIndex<f64>,
        items: &'a [Selection<'a, T>],
    ) -> Result<Self> {
        if let Some(other) = items.iter().find(|items| items.index.width != queries.width) {
            return Err(Error::Invalid(format!(
                "the shapes [{}] and [{}] differ",
                other.index.width, queries.width
            )));
        }
        if !items.iter().all(Selection::is_valid) {
            return Err(Error::Invalid(
                "the selected rows must rise, and lie on their index".into(),
            ));
        }
        let positions = items.iter().map(Selection::len).sum();
        Ok(Self {
            metric,
            order,
            k: k.min(positions),
            queries,
            items,
            positions,
            ties: None,
            labels: None,
        })
    }

    /// Asks `ties` before it falls back on positions.
    pub fn breaking_ties(self, ties: Option<Ties<'a>>) -> Self {
        Self { ties, ..self }
    }

    /// Leaves out the pairs with equal labels.
    pub fn excluding(self, labels: Option<Labels<'a>>) -> Result<Self> {
        if labels.is_some_and(|labels| {
            (labels.queries.len(), labels.items.len()) != (self.queries.rows(), self.positions)
        }) {
            return Err(Error::Invalid("each query and each item needs one label".into()));
        }
        Ok(Self { labels, ..self })
    }

    /// What `result` says: query after query, and for each the first item first.
    pub fn neighbours<'r>(
        &self,
        result: &'r [u64],
    ) -> impl Iterator<Item = Neighbour> + use<'r, T> {
        let (k, order, answers) = (self.k, self.order, bytemuck::cast_slice::<_, Answer>(result));
        answers.iter().enumerate().filter(|(_, answer)| **answer != Answer::NONE).map(
            move |(index, answer)| Neighbour {
                query: index / k,
                position: answer.position as usize,
                distance: order.distance(answer.rank),
            },
        )
    }

    fn width(&self) -> usize {
        self.queries.width
    }

    /// Each with its first position.
    fn selections(&self) -> impl Iterator<Item = (Selection<'a, T>, usize)> {
        self.items.iter().scan(0, |next, &selection| {
            Some((selection, std::mem::replace(next, *next + selection.len())))
        })
    }

    fn admits(&self, query: usize, position: usize) -> bool {
        self.labels.is_none_or(|labels| labels.queries[query] != labels.items[position])
    }

    fn distance(&self, query: usize, position: usize) -> Option<f64> {
        let (selection, start) =
            self.selections().find(|(selection, start)| position < start + selection.len())?;
        let item = selection.index.unless_null(selection.row_at(position - start))?;
        self.metric.between(item, self.queries.unless_null(query)?)
    }
}

impl<T: Element> Op for Search<'_, T> {
    type Output = u64;
    type Variant = Variant;

    const NAME: &'static str = "topk";
    const DTYPE: Dtype = T::DTYPE;
    const KERNELS: &'static [Kernel<Variant>] = &[
        Kernel { name: "topk_rayon", variant: None },
        kernels::SCAN,
        kernels::NARROW_TILES,
        kernels::LARGE_TILES,
        kernels::MATRICES,
    ];
    const SHADERS: &'static [&'static str] = kernels::SHADERS;
    const MEETS_NAN: bool = false;

    fn shape(&self) -> String {
        let (Self { k, positions, metric, .. }, width) = (self, self.width());
        format!("{k} of [{positions}, {width}] by {metric} for [{}, {width}]", self.queries.rows())
    }

    fn output_len(&self) -> usize {
        (self.queries.rows() * size_of::<Answer>() / size_of::<u64>()).saturating_mul(self.k)
    }

    fn work(&self) -> Work {
        let family = match self.queries.rows() {
            ..=SCANNED_QUERIES => "scan",
            _ if self.metric == Metric::L1 => "l1",
            queries if queries <= kernels::NARROW_QUERIES => "few queries",
            _ => "many queries",
        };
        let values = self.positions as f64 * self.width() as f64;
        Work {
            family,
            flops: 2.0 * values * self.queries.rows() as f64,
            bytes: values * size_of::<T>() as f64,
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let row_bytes = self.width() * size_of::<T>();
        let mut inputs = vec![
            Input::joined(self.queries.rows() * row_bytes, None),
            Input::new(self.labels.map(|labels| labels.items).unwrap_or_default(), None),
        ];
        for Selection { index, rows } in self.items {
            inputs.push(Input::joined(index.rows() * row_bytes, index.owners[0].as_ref()));
            inputs.push(Input::new(index.norms_for_gpu(self.metric), index.owners[1].as_ref()));
            inputs.push(Input::new(rows.unwrap_or_default(), None));
        }
        inputs
    }

    fn best_gpu_kernel(&self, limits: &Limits) -> Kernel<Variant> {
        kernels::best(self, limits)
    }

    fn gpu_obstacle(&self, variant: Variant, limits: &Limits) -> Option<String> {
        variant.obstacle(self, limits).map(String::from)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        matches!(self.items, [only] if only.index.rows() <= Variant::Scan.room::<T>(self.width(), limits).vectors)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u64]) {
        let room = Room {
            vectors: u32::MAX as usize,
            hits: usize::MAX,
            rounds_to_f16: false,
            most_k_sifted: 0,
        };
        // Only cancelling makes it fail, which the caller sees for itself.
        let _ = rounds::run(
            self,
            &mut CpuScreen { search: self, throttle, hits: Vec::new() },
            room,
            throttle,
            bytemuck::cast_slice_mut(out),
        );
    }

    fn run_on_gpu(&self, variant: Variant, job: &mut Job<'_>, out: &mut [u64]) -> Result<()> {
        let room = variant.room::<T>(self.width(), &job.limits());
        let throttle = job.throttle();
        job.with_host_threads(|job| {
            rounds::run(
                self,
                &mut GpuScreen::new(self, variant, job),
                room,
                throttle,
                bytemuck::cast_slice_mut(out),
            )
        })
    }
}
