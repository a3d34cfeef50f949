//! A search as an operation of the bridge.

use super::cpu::CpuScreen;
use super::ending::{Ending, LabelTest};
use super::gpu::GpuScreen;
use super::kernels::{self, Variant};
use super::round::Screen;
use super::rounds::Course;
use super::shortlist::Shortlist;
use super::threads::Threads;
use super::{Neighbour, SCANNED_QUERIES, Search, Selection, codes, groups, leaders};
use crate::backend::{Job, Limits, Throttle};
use crate::ops::op::{Kernel, Op, Work};
use crate::tensor::{Dtype, Element, Input, Metric, Result};

/// One of a query's first k, in the memory of a result.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Answer {
    position: u64,
    distance: u64,
}

impl Answer {
    /// As a distance, it is a NaN that no metric gives.
    const ABSENT: u64 = u64::MAX;
    const NONE: Self = Self { position: Self::ABSENT, distance: Self::ABSENT };

    fn new(Neighbour { position, distance, .. }: Neighbour) -> Self {
        Self { position: position as u64, distance: distance.map_or(Self::ABSENT, f64::to_bits) }
    }

    pub fn neighbour(self, query: usize) -> Option<Neighbour> {
        let distance = (self.distance != Self::ABSENT).then(|| f64::from_bits(self.distance));
        (self.position != Self::ABSENT).then_some(Neighbour {
            query,
            position: self.position as usize,
            distance,
        })
    }
}

impl<T: Element> Search<'_, T> {
    /// Calls `run`, and again without codes if it says that those left too many pairs.
    fn run_or_refine(&self, mut run: impl FnMut(&Search<'_, T>) -> Result<bool>) -> Result<()> {
        let is_crowded = run(self)?;
        self.codes().for_each(|codes| codes.note(!is_crowded));
        if is_crowded { run(&Self { coded: 0, ..*self }).map(drop) } else { Ok(()) }
    }

    /// Whether the host's turns may run outside any pool. Cells and conditions count on one.
    fn is_light(&self) -> bool {
        self.queries.rows() <= SCANNED_QUERIES
            && self.cells().is_none()
            && self.condition.is_none()
            && rayon::current_thread_index().is_none()
    }

    /// `by_group` suits only the CPU's `screen`.
    fn run(
        &self,
        course: &Course<'_, T>,
        screen: &mut dyn Screen<T>,
        by_group: bool,
        out: &mut [u64],
    ) -> Result<()> {
        let mut lists =
            || match self.labels.filter(|labels| by_group && labels.test == LabelTest::Equal) {
                _ if self.k == 0 => Ok(Vec::new()),
                Some(labels) => groups::run(course, labels),
                None => course.run(screen, (0..self.queries.rows()).collect(), None),
            };
        let Some((ending, list)) = self.ending else {
            let answers = bytemuck::cast_slice_mut::<_, Answer>(out);
            answers.fill(Answer::NONE);
            for (list, slots) in lists()?.iter().zip(answers.chunks_mut(self.k.max(1))) {
                slots
                    .iter_mut()
                    .zip(list.neighbours())
                    .for_each(|(slot, it)| *slot = Answer::new(it));
            }
            return Ok(());
        };
        let pairs = match ending {
            Ending::Cells(_) if self.k == 0 || self.queries.rows() == 0 => Some(Vec::new()),
            Ending::Cells(cells) => leaders::run(course, screen, cells, list.most)?,
            Ending::WithTies | Ending::Threshold => {
                let lists = lists()?;
                (!course.is_full()).then(|| Shortlist::all_neighbours(&lists, self.threads))
            }
        };
        out.fill(pairs.as_ref().map_or(u64::MAX, |pairs| pairs.len() as u64));
        *list.pairs.lock() = pairs;
        Ok(())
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
        let wanted = match self.ending {
            None => k.to_string(),
            Some((Ending::WithTies, _)) => format!("{k} with ties"),
            Some((Ending::Threshold, _)) => {
                if self.score.is_some() { "some" } else { "all" }.into()
            }
            Some((Ending::Cells(cells), _)) => {
                format!("1 in {} cells", cells.len(self.queries.rows()))
            }
        };
        let coded = if self.coded == 0 { "" } else { " in 8 bits" };
        let by = if self.score.is_some() && !self.is_threshold() { "a score of " } else { "" };
        format!(
            "{wanted} of [{positions}, {width}]{coded} by {by}{metric} for [{}, {width}]",
            self.queries.rows()
        )
    }

    fn output_len(&self) -> usize {
        let words = self.queries.rows() * size_of::<Answer>() / size_of::<u64>();
        if self.ending.is_some() { 1 } else { words.saturating_mul(self.k) }
    }

    fn work(&self) -> Work {
        let family = match self.queries.rows() {
            _ if self.takes_every_pair() => "every pair",
            _ if self.is_sparse => "small groups",
            ..=SCANNED_QUERIES => "scan",
            _ if self.metric == Metric::L1 => "l1",
            queries if queries <= kernels::NARROW_QUERIES => "few queries",
            _ => "many queries",
        };
        let bytes = |(items, own): (&Selection<'_, T>, Option<_>)| {
            items.len() as f64
                * own.map_or(self.width() * size_of::<T>(), |_| codes::row_bytes(self.width()))
                    as f64
        };
        let bytes: f64 = self.items.iter().zip(self.codes_of_each()).map(bytes).sum();
        // A word of codes takes about as long as a value does.
        Work {
            family,
            flops: 2.0 * bytes / size_of::<T>() as f64 * self.queries.rows() as f64,
            bytes,
        }
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        let row_bytes = self.width() * size_of::<T>();
        let mut inputs = vec![Input::joined(self.queries.rows() * row_bytes, None)];
        inputs.extend(self.item_labels().map(|(labels, owner)| Input::new(labels, owner)));
        inputs.extend(self.score.map(|it| Input::new(&it.items.values, it.items.owner.as_ref())));
        for (Selection { index, rows }, codes) in self.items.iter().zip(self.codes_of_each()) {
            let values = Input::joined(index.rows() * row_bytes, index.owners[0].as_ref());
            inputs.push(codes.map_or(values, |it| Input::new(&it.words, Some(&it.owner))));
            inputs.push(Input::new(index.norms_for_gpu(self.metric), index.owners[1].as_ref()));
            inputs.extend(rows.map(|rows| Input::new(rows, rows.owner.as_ref())));
        }
        inputs
    }

    fn best_gpu_kernel(&self, limits: &Limits) -> Kernel<Variant> {
        kernels::best(self, limits)
    }

    fn gpu_obstacle(&self, variant: Variant, limits: &Limits) -> Option<String> {
        let obstacle = match self {
            _ if self.takes_every_pair() => Some("every pair needs its exact distance"),
            _ if self.is_sparse => Some("few of the pairs share a group"),
            _ => variant.obstacle(self, limits),
        };
        obstacle.map(String::from)
    }

    fn is_one_block(&self, limits: &Limits) -> bool {
        matches!(self.items, [only] if only.index.rows() <= Variant::Scan.room(self, limits).vectors)
    }

    fn run_on_cpu(&self, throttle: &Throttle<'_>, out: &mut [u64]) {
        // Only cancelling makes it fail, which the caller sees for itself.
        let _ = self.run_or_refine(|search| {
            let course = Course::new(search, CpuScreen::<T>::ROOM, throttle);
            search.run(&course, &mut CpuScreen::new(search, throttle), true, out)?;
            Ok(course.is_crowded())
        });
    }

    fn run_on_gpu(&self, variant: Variant, job: &mut Job<'_>, out: &mut [u64]) -> Result<()> {
        // Only a scan reads codes.
        let own =
            Self { coded: if matches!(variant, Variant::Scan) { self.coded } else { 0 }, ..*self };
        own.run_or_refine(|search| {
            let mut is_crowded = false;
            let mut run = |job: &mut Job<'_>, threads: Threads<'_>| {
                let search = &Search { threads, ..*search };
                let course =
                    Course::new(search, variant.room(search, &job.limits()), job.throttle());
                search.run(&course, &mut GpuScreen::new(search, variant, job), false, out)?;
                is_crowded = course.is_crowded();
                Ok(())
            };
            match search.is_light() {
                true => job.with_host_turns(|job, pool| run(job, Threads(Some(pool)))),
                false => job.with_host_threads(|job| run(job, Threads(None))),
            }?;
            Ok(is_crowded)
        })?;
        // Far from the origin, f16 tells few pairs apart. The column's own precision may.
        let has_too_many = self.ending.is_some_and(|(_, list)| list.pairs.lock().is_none());
        match (variant, kernels::LARGE_TILES.variant) {
            (Variant::Matrices, Some(finer))
                if has_too_many && finer.obstacle(self, &job.limits()).is_none() =>
            {
                self.run_on_gpu(finer, job, out)
            }
            _ => Ok(()),
        }
    }
}
