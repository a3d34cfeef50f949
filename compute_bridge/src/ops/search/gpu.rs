//! Screening on the GPU: a round is one submission, unless it is long.

use std::ops::Range;

use rayon::prelude::*;

use super::ending::Cells;
use super::kernels::{CLEAR_THREADS, Variant, clearing_shader};
use super::round::{Hit, Round, Screen, Stripe};
use super::selection::Block;
use super::{Search, codes};
use crate::backend::{DeviceBuffer, Dispatch, Job, Region, Shader};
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
    /// The vectors, norms, selected rows, labels and terms of the block that starts at this position.
    block: Option<(usize, [DeviceBuffer; 5])>,
    /// The probes and labels of these queries, and whether the probes are codes.
    queries: Option<(Range<usize>, bool, [DeviceBuffer; 2])>,
}

/// What the dispatches that screen the stripes of one round share.
struct Launch<'a, T> {
    search: &'a Search<'a, T>,
    round: &'a Round<'a, T>,
    variant: Variant,
    shader: Shader,
    /// The bindings of `screen.wgsl`, from 1.
    inputs: [DeviceBuffer; 8],
}

impl<T: Element> Launch<'_, T> {
    fn screen(
        &self,
        stripe: &Stripe,
        output: &DeviceBuffer,
        [capacity, seats]: [usize; 2],
        is_listing: bool,
    ) -> Dispatch {
        let (Self { search, round, variant, .. }, &Stripe { first, run, pitch, len }) =
            (self, stripe);
        let (queries, width) = (round.queries.len(), search.width());
        let sizes =
            [len, queries, width, first, run, pitch, round.block.rows.start, capacity, seats];
        let flags = [
            usize::from(search.metric == Metric::Cosine),
            usize::from(round.block.selection.rows.is_some()),
            search.labels.map_or(0, |labels| if labels.are_equal { 1 } else { 2 }),
            usize::from(search.cells().is_some_and(|cells| cells.is_per_query)),
            usize::from(is_listing),
            1,
        ];
        let workgroups = variant.workgroups(len, queries);
        let buffers = [output].into_iter().chain(&self.inputs).cloned().collect();
        Dispatch::new(self.shader.clone(), workgroups, [&sizes[..], &flags].concat(), buffers)
            .costing(workgroups * variant.pairs_per_workgroup() * width)
    }
}

impl<T: Element> Screen<T> for GpuScreen<'_, '_, T> {
    fn run(&mut self, round: &Round<'_, T>) -> Result<Option<&[Hit]>> {
        let launch = self.load(round)?;
        let [_, _, norms, _, terms, _, _, item_terms] = &launch.inputs;
        let (search, list, limits) = (self.search, &mut self.list, self.job.limits());
        let queries = round.queries.len();
        let capacity = round.capacity / queries;
        let k = if self.variant.can_sift(search, &limits) { round.kept } else { 0 };
        let count = self.job.as_kernel(|job| {
            // Rounding up lets the next search use the same buffers.
            let len = (queries + round.capacity).next_power_of_two();
            let len = len.min(2 * self.variant.room(search, &limits).hits);
            let [hits, entries] = [job.scratch::<Hit>(len)?, job.scratch::<Hit>(len)?];
            let shader = self.variant.sifting_shader(search, &limits);
            let sift = |step: Step| {
                Dispatch::new(
                    shader.clone(),
                    queries,
                    vec![queries, k, capacity, step as usize, 1],
                    [&hits, &entries, terms, norms, item_terms].map(Clone::clone).into(),
                )
            };
            let steps = std::iter::once(Step::Begin).chain(std::iter::repeat(Step::Between));
            let pairs = steps.zip(round.stripes);
            let pairs = pairs.flat_map(|(step, it)| {
                [sift(step), launch.screen(it, &entries, [capacity, 0], true)]
            });
            let first_hits =
                FEWEST_FIRST_HITS + FIRST_HITS_PER_NEIGHBOUR * search.k.max(k) * queries;
            let dispatches = Vec::from_iter(pairs.chain([sift(Step::Last)]));
            job.compute_list(dispatches, 1 + round.capacity.min(first_hits), list)?;
            let count = Some(list[0].query as usize).filter(|&count| count <= round.capacity);
            job.read_more(&hits, 1 + count.unwrap_or(0), list).map(|()| count)
        })?;
        let hits = count.map(|count| &list[1..][..count]);
        let exists =
            |hit: &Hit| (hit.query as usize) < queries && (hit.place as usize) < round.block.len();
        check(hits.into_iter().flatten().all(exists)).map(|()| hits)
    }

    fn best_of_cells(
        &mut self,
        round: &Round<'_, T>,
        cells: Cells<'_>,
    ) -> Result<Option<Vec<u32>>> {
        let (capacity, seats) = (round.capacity, cells.len(round.queries.len()));
        let (found, mut list) = self.screen_cells(round, seats, [capacity, seats])?;
        let Some(rivals) = Some(list[0] as usize).filter(|&count| count <= capacity) else {
            return Ok(None);
        };
        self.job.as_kernel(|job| job.read_more(&found, 1 + seats + rivals, &mut list))?;
        list.truncate(1 + seats + rivals);
        list.remove(0);
        let highest = list
            .par_chunks(1 << 16)
            .map(|it| it.iter().copied().fold(0, u32::max))
            .max()
            .unwrap_or(0) as usize;
        check(highest <= round.stripes[0].len * round.queries.len()).map(|()| Some(list))
    }

    fn limits_of_cells(&mut self, round: &Round<'_, T>, cells: Cells<'_>) -> Result<Vec<u32>> {
        let cells = cells.len(round.queries.len());
        let (found, mut list) = self.screen_cells(round, cells, [0, 0])?;
        self.job.as_kernel(|job| job.read_more(&found, 1 + cells, &mut list))?;
        list.remove(0);
        Ok(list)
    }
}

fn check(pairs_exist: bool) -> Result<()> {
    match pairs_exist {
        true => Ok(()),
        false => Err(Error::Gpu("a search named a row that does not exist".into())),
    }
}

impl<'a, 'job, T: Element> GpuScreen<'a, 'job, T> {
    pub fn new(search: &'a Search<'a, T>, variant: Variant, job: &'a mut Job<'job>) -> Self {
        Self { search, job, variant, list: Vec::new(), block: None, queries: None }
    }

    /// The buffer of `cells.wgsl`, and its first words. Without seats, only the limits are found.
    fn screen_cells(
        &mut self,
        round: &Round<'_, T>,
        cells: usize,
        room @ [capacity, seats]: [usize; 2],
    ) -> Result<(DeviceBuffer, Vec<u32>)> {
        let (launch, words, mut list) =
            (self.load(round)?, 1 + seats + capacity + cells, Vec::new());
        self.job.as_kernel(|job| {
            let found = job.scratch::<u32>(words)?;
            let workgroups = words.div_ceil(CLEAR_THREADS);
            let clear =
                Dispatch::new(clearing_shader(), workgroups, vec![words], vec![found.clone()]);
            let pass = |is_listing| launch.screen(&round.stripes[0], &found, room, is_listing);
            let passes = [clear, pass(false)].into_iter().chain((seats > 0).then(|| pass(true)));
            job.compute_list(passes.collect(), 1 + cells + capacity.min(cells / 2), &mut list)?;
            Ok((found, list))
        })
    }

    fn load<'r>(&mut self, round: &'r Round<'r, T>) -> Result<Launch<'r, T>>
    where
        'a: 'r,
    {
        let [vectors, norms, rows, labels, item_terms] = self.load_block(round.block)?;
        let [probes, query_labels] = self.load_queries(round)?;
        let terms = self.job.as_kernel(|job| job.upload_all(&round.terms, None))?;
        let variant = if round.block.codes.is_some() { Variant::Codes } else { self.variant };
        Ok(Launch {
            search: self.search,
            round,
            variant,
            shader: variant.shader(self.search, &self.job.limits()),
            inputs: [vectors, probes, norms, rows, terms, labels, query_labels, item_terms],
        })
    }

    fn load_block(&mut self, block: &Block<'_, T>) -> Result<[DeviceBuffer; 5]> {
        let (search, index, job) = (self.search, block.selection.index, &mut *self.job);
        let positions = block.positions();
        if let Some((_, buffers)) = self.block.take().filter(|(start, _)| *start == positions.start)
        {
            return Ok(self.block.insert((positions.start, buffers)).1.clone());
        }
        let values = block.rows.start * index.width..block.rows.end * index.width;
        let vectors = match block.codes {
            Some(own) => {
                let words = codes::row_bytes(index.width) / size_of::<u32>();
                job.upload(
                    &own.words,
                    Region::span(block.rows.start * words..block.rows.end * words),
                    Some(&own.owner),
                )?
            }
            None => job.upload_joined(
                &index.slices(&block.rows),
                values,
                index.rows() * index.width,
                index.owners[0].as_ref(),
            )?,
        };
        let norms = index.norms_for_gpu(search.metric);
        let norms =
            job.upload(norms, Region::span(block.rows.clone()), index.owners[1].as_ref())?;
        // A binding that the shader will not read is filled with the norms.
        let mut upload = |values: Option<(&[u32], _)>, span| match values {
            Some((values, owner)) if !values.is_empty() => {
                job.upload(values, Region::span(span), owner)
            }
            _ => Ok(norms.clone()),
        };
        let rows = block.selection.rows.map(|rows| (&rows[..], rows.owner.as_ref()));
        let rows = upload(rows, block.places.clone())?;
        let labels = upload(search.item_labels(), positions.clone())?;
        let terms = search.score.map(|it| it.items);
        let count = terms.map_or(0, |it| it.count);
        let terms = terms.map(|it| (bytemuck::cast_slice(&it.values), it.owner.as_ref()));
        let terms = upload(terms, positions.start * count..positions.end * count)?;
        Ok(self.block.insert((positions.start, [vectors, norms, rows, labels, terms])).1.clone())
    }

    fn load_queries(&mut self, round: &Round<'_, T>) -> Result<[DeviceBuffer; 2]> {
        let is_coded = round.block.codes.is_some();
        if let Some((queries, was_coded, buffers)) = &self.queries
            && (queries, *was_coded) == (&round.queries, is_coded)
        {
            return Ok(buffers.clone());
        }
        let probes = match round.block.codes {
            Some(_) => self.job.upload_all(&codes::split_for_gpu(round.coded_probes), None)?,
            None => self.job.upload_all(round.probes, None)?,
        };
        let labels = match self.search.labels {
            Some(labels) => {
                self.job.upload(labels.queries, Region::span(round.queries.clone()), None)?
            }
            None => probes.clone(),
        };
        Ok(self.queries.insert((round.queries.clone(), is_coded, [probes, labels])).2.clone())
    }
}
