//! Screening on the GPU: a round is one submission, unless it is long.

use std::ops::Range;

use super::Search;
use super::flat_index::Block;
use super::kernels::{Variant, sifting_shader};
use super::round::{Hit, Round, Screen, Stripe};
use crate::backend::{DeviceBuffer, Dispatch, Job, Region};
use crate::tensor::{Element, Error, Metric, Result};

/// Fetching this many hits along with their count usually spares a second trip.
const FIRST_HITS_PER_NEIGHBOUR: usize = 2;
const FEWEST_FIRST_HITS: usize = 1 << 10;

/// As `sift.wgsl` numbers them.
#[derive(Clone, Copy)]
enum Step {
    Begin,
    Between,
    Last,
}

pub(super) struct GpuScreen<'a, 'job, T> {
    search: &'a Search<'a, T>,
    job: &'a mut Job<'job>,
    variant: Variant,
    /// As on the device: the count, in the room of one hit, and then the hits.
    list: Vec<Hit>,
    /// The vectors, norms, selected rows and labels of the block that starts at this position.
    block: Option<(usize, [DeviceBuffer; 4])>,
    /// The probes and labels of these queries.
    queries: Option<(Range<usize>, [DeviceBuffer; 2])>,
}

impl<T: Element> Screen<T> for GpuScreen<'_, '_, T> {
    fn run(&mut self, round: &Round<'_, T>) -> Result<Option<&[Hit]>> {
        let [vectors, norms, rows, labels] = self.load_block(round.block)?;
        let [probes, query_labels] = self.load_queries(round)?;
        let search = self.search;
        let variant = self.variant;
        let list = &mut self.list;
        let (queries, width) = (round.queries.len(), search.width());
        let (capacity, first_row) = (round.capacity / queries, round.block.rows.start);
        let flags = [
            search.metric == Metric::Cosine,
            round.block.selection.rows.is_some(),
            search.labels.is_some(),
        ];
        let count = self.job.as_kernel(|job| {
            let terms = job.upload_all(&round.terms, None)?;
            // Rounding up lets the next search use the same buffers.
            let len = (queries + round.capacity).next_power_of_two();
            let len = len.min(2 * variant.room::<T>(width, &job.limits()).hits);
            let [hits, entries] = [job.scratch::<Hit>(len)?, job.scratch::<Hit>(len)?];
            let inputs =
                [&entries, &vectors, &probes, &norms, &rows, &terms, &labels, &query_labels];
            let screen = |&Stripe { first, run, pitch, len }| {
                let sizes = [len, queries, width, first, run, pitch, first_row, capacity];
                let workgroups = variant.workgroups(len, queries);
                let params = [&sizes[..], &flags.map(usize::from)].concat();
                let shader = variant.shader(T::DTYPE, search.metric, width);
                Dispatch::new(shader, workgroups, params, inputs.map(Clone::clone).into())
                    .costing(workgroups * variant.pairs_per_workgroup() * width)
            };
            let sift = |step: Step| {
                Dispatch::new(
                    sifting_shader(T::DTYPE),
                    queries,
                    vec![queries, search.k, capacity, step as usize],
                    [&hits, &entries, &terms, &norms].map(Clone::clone).into(),
                )
            };
            let steps = std::iter::once(Step::Begin).chain(std::iter::repeat(Step::Between));
            let pairs =
                steps.zip(round.stripes).flat_map(|(step, stripe)| [sift(step), screen(stripe)]);
            let first_hits = FEWEST_FIRST_HITS + FIRST_HITS_PER_NEIGHBOUR * search.k * queries;
            let dispatches = Vec::from_iter(pairs.chain([sift(Step::Last)]));
            job.compute_list(dispatches, 1 + round.capacity.min(first_hits), list)?;
            let count = Some(list[0].query as usize).filter(|&count| count <= round.capacity);
            job.read_more(&hits, 1 + count.unwrap_or(0), list).map(|()| count)
        })?;
        let hits = count.map(|count| &list[1..][..count]);
        let last_place = hits.into_iter().flatten().map(|hit| hit.place as usize).max();
        if last_place >= Some(round.block.places.len()) {
            return Err(Error::Gpu("a search named a row that does not exist".into()));
        }
        Ok(hits)
    }
}

impl<'a, 'job, T: Element> GpuScreen<'a, 'job, T> {
    pub fn new(search: &'a Search<'a, T>, variant: Variant, job: &'a mut Job<'job>) -> Self {
        Self { search, job, variant, list: Vec::new(), block: None, queries: None }
    }

    fn load_block(&mut self, block: &Block<'_, T>) -> Result<[DeviceBuffer; 4]> {
        let (index, job) = (block.selection.index, &mut *self.job);
        let positions = block.start + block.places.start..block.start + block.places.end;
        if let Some((_, buffers)) = self.block.take().filter(|(start, _)| *start == positions.start)
        {
            return Ok(self.block.insert((positions.start, buffers)).1.clone());
        }
        let values = block.rows.start * index.width..block.rows.end * index.width;
        let vectors = job.upload_joined(
            &index.slices(&block.rows),
            values,
            index.rows() * index.width,
            index.owners[0].as_ref(),
        )?;
        let norms = index.norms_for_gpu(self.search.metric);
        let norms =
            job.upload(norms, Region::span(block.rows.clone()), index.owners[1].as_ref())?;
        // A binding that the shader will not read is filled with the norms.
        let mut upload = |values: Option<&[u32]>, span| {
            values.map_or(Ok(norms.clone()), |values| job.upload(values, Region::span(span), None))
        };
        let rows = upload(block.selection.rows, block.places.clone())?;
        let labels = upload(self.search.labels.map(|labels| labels.items), positions.clone())?;
        Ok(self.block.insert((positions.start, [vectors, norms, rows, labels])).1.clone())
    }

    fn load_queries(&mut self, round: &Round<'_, T>) -> Result<[DeviceBuffer; 2]> {
        if let Some(loaded) = self.queries.take().filter(|(queries, _)| *queries == round.queries) {
            return Ok(self.queries.insert(loaded).1.clone());
        }
        let probes = self.job.upload_all(round.probes, None)?;
        let labels = match self.search.labels {
            Some(labels) => {
                self.job.upload(labels.queries, Region::span(round.queries.clone()), None)?
            }
            None => probes.clone(),
        };
        Ok(self.queries.insert((round.queries.clone(), [probes, labels])).1.clone())
    }
}
