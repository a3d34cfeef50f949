//! Screening on the GPU: a round is one submission, unless it is long.

use std::ops::Range;

use rayon::prelude::*;

use super::ending::Cells;
use super::interval::{Interval, LARGEST};
use super::kernels::{EACH_THREADS, Variant, clearing_shader, halving_shader, summing_shader};
use super::leaders::Summing;
use super::round::{Hit, Round, Screen, Stripe};
use super::selection::Block;
use super::{Search, codes};
use crate::backend::{DeviceBuffer, Dispatch, Job, Limits, Region, Shader};
use crate::tensor::{Element, Error, Metric, Result};

/// Fetching this many hits along with their count usually spares a second trip.
const FIRST_HITS_PER_NEIGHBOUR: usize = 2;
const FEWEST_FIRST_HITS: usize = 1 << 10;
const SEATS_PER_RIVAL: usize = 32;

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
    /// The start of the buffer of `cells.wgsl`.
    words: Vec<u32>,
    /// Such a buffer with the limits of cells, and the dispatches into it that are not yet submitted.
    waiting: Option<(DeviceBuffer, Vec<Dispatch>)>,
    /// The vectors, norms, selected rows, labels and terms of the block that starts at this position.
    block: Option<(usize, [DeviceBuffer; 5])>,
    /// What the kernel reads of these queries, their labels and their probes, and whether it reads codes.
    queries: Option<(Range<usize>, bool, [DeviceBuffer; 3])>,
}

/// What the dispatches that screen the stripes of one round share.
struct Launch<'a, T> {
    search: &'a Search<'a, T>,
    round: &'a Round<'a, T>,
    variant: Variant,
    shader: Shader,
    /// The bindings of `screen.wgsl`, from 1.
    inputs: [DeviceBuffer; 8],
    /// In the column's precision, unless they are codes.
    probes: DeviceBuffer,
}

impl<T: Element> Launch<'_, T> {
    /// What screens the pairs of the `coarse` cells again, by finer `terms`.
    fn refining(mut self, terms: DeviceBuffer, coarse: DeviceBuffer, limits: &Limits) -> Self {
        let [_, queries, _, _, own_terms, _, query_labels, _] = &mut self.inputs;
        (*queries, *own_terms, *query_labels) = (self.probes.clone(), terms, coarse);
        Self {
            variant: Variant::Rivals,
            shader: Variant::Rivals.shader(self.search, limits),
            ..self
        }
    }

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
            search.labels.map_or(0, |labels| labels.test as usize),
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
            // A threshold has no k to go by.
            let fewest = FEWEST_FIRST_HITS * if search.is_threshold() { 4 } else { 1 };
            let first_hits = fewest + FIRST_HITS_PER_NEIGHBOUR * search.k.max(k) * queries;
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
        fine_terms: &[[T; 4]],
    ) -> Result<Option<&[u32]>> {
        let (capacity, seats) = (round.capacity, cells.len(round.queries.len()));
        let (launch, stripe, room) = (self.load(round)?, &round.stripes[0], [capacity, seats]);
        let len = 1 + seats + capacity + seats;
        let twice = |launch: &Launch<'_, T>, found: &DeviceBuffer| {
            [false, true].map(|is_listing| launch.screen(stripe, found, room, is_listing))
        };
        let (mut found, clear) = self.new_cells(len)?;
        let mut passes = Vec::from_iter([clear].into_iter().chain(twice(&launch, &found)));
        if !fine_terms.is_empty() {
            let terms = self.job.as_kernel(|job| job.upload_all(fine_terms, None))?;
            let (refined, clear) = self.new_cells(len)?;
            let coarse = std::mem::replace(&mut found, refined);
            passes.insert(0, clear);
            passes.extend(twice(&launch.refining(terms, coarse, &self.job.limits()), &found));
        }
        let words = &mut self.words;
        let rivals = self.job.as_kernel(|job| {
            job.compute_list(passes, 1 + seats + capacity.min(seats / SEATS_PER_RIVAL), words)?;
            let rivals = Some(words[0] as usize).filter(|&count| count <= capacity);
            job.read_more(&found, rivals.map_or(0, |it| 1 + seats + it), words).map(|()| rivals)
        })?;
        let Some(tickets) = rivals.map(|it| &words[1..][..seats + it]) else { return Ok(None) };
        let highest =
            tickets.par_chunks(1 << 16).map(|it| it.iter().copied().fold(0, u32::max)).max();
        check(highest.unwrap_or(0) as usize <= stripe.len * round.queries.len())
            .map(|()| Some(tickets))
    }

    /// The round waits for the next, so that the last shares its trip with the sums.
    fn lower_limits(&mut self, round: &Round<'_, T>, cells: Cells<'_>) -> Result<()> {
        let seats = 2 * cells.groups.count;
        let (found, mut passes) = match self.waiting.take() {
            Some((found, passes)) => {
                self.job.as_kernel(|job| job.compute(passes))?;
                (found, Vec::new())
            }
            None => {
                let (found, clear) = self.new_cells(1 + seats + cells.len(round.queries.len()))?;
                (found, vec![clear])
            }
        };
        passes.push(self.load(round)?.screen(&round.stripes[0], &found, [0, seats], false));
        self.waiting = Some((found, passes));
        Ok(())
    }

    fn sums_of_limits(&mut self, summing: &Summing) -> Result<Vec<Option<Interval>>> {
        let (&Summing { groups, key, ref spreads }, words) = (summing, &mut self.words);
        let Some((found, mut passes)) = self.waiting.take() else { return Ok(vec![None; groups]) };
        let spreads = Vec::from_iter(spreads.iter().map(|it| it.min(LARGEST) as f32));
        let flags = [key.sign < 0.0, self.search.metric == Metric::L2].map(usize::from);
        self.job.as_kernel(|job| {
            passes.push(Dispatch::new(
                summing_shader(),
                groups.div_ceil(EACH_THREADS),
                [[groups, spreads.len()], flags].concat(),
                vec![found.clone(), job.upload_all(&spreads, None)?],
            ));
            job.compute_list(passes, 1 + 2 * groups, words)?;
            job.read_more(&found, 1 + 2 * groups, words)
        })?;
        let sums: &[[f32; 2]] = bytemuck::cast_slice(&words[1..]);
        Ok(sums.iter().map(|&[low, high]| Interval::new(low.into(), high.into())).collect())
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
        Self {
            search,
            job,
            variant: variant.fitted_to(search.queries.rows()),
            list: Vec::new(),
            words: Vec::new(),
            waiting: None,
            block: None,
            queries: None,
        }
    }

    /// A buffer for `cells.wgsl`, and what clears it.
    fn new_cells(&mut self, words: usize) -> Result<(DeviceBuffer, Dispatch)> {
        let (found, workgroups) = (self.job.scratch::<u32>(words)?, words.div_ceil(EACH_THREADS));
        Ok((found.clone(), Dispatch::new(clearing_shader(), workgroups, vec![words], vec![found])))
    }

    fn load<'r>(&mut self, round: &'r Round<'r, T>) -> Result<Launch<'r, T>>
    where
        'a: 'r,
    {
        let [vectors, norms, rows, labels, item_terms] = self.load_block(round.block)?;
        let [queries, query_labels, probes] = self.load_queries(round)?;
        let terms = self.job.as_kernel(|job| job.upload_all(&round.terms, None))?;
        let variant = if round.block.codes.is_some() { Variant::Codes } else { self.variant };
        Ok(Launch {
            search: self.search,
            round,
            variant,
            shader: variant.shader(self.search, &self.job.limits()),
            inputs: [vectors, queries, norms, rows, terms, labels, query_labels, item_terms],
            probes,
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

    fn load_queries(&mut self, round: &Round<'_, T>) -> Result<[DeviceBuffer; 3]> {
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
        let mut read = probes.clone();
        if let Variant::Matrices = self.variant {
            let words = round.probes.len() / 2;
            read = self.job.scratch::<u32>(words)?;
            let buffers = vec![read.clone(), probes.clone()];
            self.job.compute(vec![Dispatch::new(
                halving_shader(),
                words.div_ceil(EACH_THREADS),
                vec![words],
                buffers,
            )])?;
        }
        Ok(self.queries.insert((round.queries.clone(), is_coded, [read, labels, probes])).2.clone())
    }
}
