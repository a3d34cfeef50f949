//! Reading the lists on the GPU, where they stay from one search to the next.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::route::{Probe, Route, probes_of};
use super::shortlist::{Candidate, Shortlist};
use super::{Candidates, FilteredLists, Probing};
use crate::backend::{DeviceBuffer, Dispatch, Job, Limits, Shader};
use crate::ops::search::codes;
use crate::tensor::{Dtype, Error, Result};

pub(super) const SHADERS: &[&str] = &[codes::WGSL, include_str!("probe.wgsl")];
const THREADS: usize = 128;
/// Of a row's 16-byte units, a thread keeps up to this many in registers.
const MOST_HELD: usize = 26;
/// Threads share the queries of a list, so that each gets about this many of the longest queue.
const PROBES_PER_THREAD: usize = 16;
/// Each thread reads k slots.
const LARGEST_K: usize = 256;
const HITS_PER_NEIGHBOUR: usize = 64;
const FIRST_HITS_PER_NEIGHBOUR: usize = 12;
/// One part in this many is read ahead for the limits, which would otherwise let all the first rows pass.
const PARTS_PER_SAMPLE: usize = 16;
/// Those that are not the index's own share a third of the budget.
const BUFFERS: usize = 12;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hit {
    query: u32,
    candidate: Candidate,
}

impl Probing<'_> {
    /// How many queries the buffers have room for.
    fn queries_at_once(&self, limits: &Limits) -> usize {
        let hits = (1 + HITS_PER_NEIGHBOUR * self.k) * size_of::<Hit>();
        let most =
            hits.max(3 * self.lists() * size_of::<Probe>()).max(2 * codes::row_bytes(self.width));
        limits.buffer_bytes(BUFFERS) / most
    }

    pub(super) fn obstacle(&self, limits: &Limits) -> Option<&'static str> {
        let longest = self.parts.iter().map(|it| it.lists.rows.len()).max().unwrap_or(0);
        let bytes: usize = self.parts.iter().map(|it| it.lists.bytes()).sum();
        let row_bytes = codes::row_bytes(self.width);
        if self.k > LARGEST_K {
            return Some("so many neighbours are found sooner on the CPU");
        }
        let fits = bytes < limits.budget_bytes / 2
            && (longest * row_bytes).max((self.lists() + 1) * size_of::<u32>())
                <= limits.buffer_bytes(1)
            && self.queries_at_once(limits) > 0;
        let turns = (PROBES_PER_THREAD + 1) * (row_bytes / 16 + self.k + 4);
        (!fits).then_some("the lists exceed the GPU's buffers").or(limits.loop_obstacle(turns))
    }

    pub(super) fn read_on_gpu(&self, job: &mut Job<'_>) -> Result<Candidates> {
        let parts = (0..).zip(self.parts).filter(|(_, it)| !it.lists.rows.is_empty());
        let parts =
            parts.map(|(number, part)| load(job, number, part)).collect::<Result<Vec<_>>>()?;
        let (mut found, sizes) = (Vec::new(), self.list_sizes());
        for queries in self.queries.chunks(self.queries_at_once(&job.limits()) * self.width) {
            let routes = self.routes(queries, &sizes, job.throttle());
            job.throttle().cancel.check()?;
            found.extend(job.as_kernel(|job| self.follow(job, &parts, &routes))?);
        }
        Ok(found)
    }

    fn follow(
        &self,
        job: &mut Job<'_>,
        parts: &[LoadedPart],
        routes: &[Option<Route>],
    ) -> Result<Candidates> {
        let probes = probes_of(routes);
        if probes.is_empty() || parts.is_empty() {
            return Ok(vec![None; routes.len()]);
        }
        let first_probes = Vec::from_iter(
            (0..=self.lists())
                .map(|list| probes.partition_point(|it| (it.list as usize) < list) as u32),
        );
        let longest_queue = first_probes.windows(2).map(|it| it[1] - it[0]).max().unwrap_or(1);
        let slices = (longest_queue as usize).div_ceil(PROBES_PER_THREAD);
        let (neighbours, row_bytes) = (routes.len() * self.k, codes::row_bytes(self.width));
        let (blank, units) = (vec![0; row_bytes], row_bytes / 16);
        let queries = Vec::from_iter(
            routes.iter().map(|route| &route.as_ref().map_or(&blank, |it| &it.coded)[..]),
        );
        let queries = codes::split_for_gpu(&queries.concat());
        let capacity = HITS_PER_NEIGHBOUR * neighbours;
        let shared = [
            job.scratch::<Hit>(1 + capacity)?,
            job.upload_all(&vec![u32::MAX; routes.len() + neighbours], None)?,
            job.upload_all(&probes, None)?,
            job.upload_all(&first_probes, None)?,
            job.upload_all(&queries, None)?,
        ];
        let read = |part: &LoadedPart, capacity: usize| {
            let shader = Shader::new(Dtype::F32, SHADERS)
                .number("THREADS", THREADS)
                .number("UNITS", units)
                .number("HELD", units.min(MOST_HELD))
                .outputs(2);
            let params = vec![
                self.k,
                self.lists(),
                slices,
                part.number,
                part.entries,
                part.filter_words,
                capacity,
                routes.len(),
            ];
            let cost = probes.len() * part.entries.div_ceil(self.lists()) * self.width;
            Dispatch::new(
                shader,
                part.entries.div_ceil(THREADS) * slices,
                params,
                [&shared[..], &part.buffers].concat(),
            )
            .costing(cost)
        };

        // If there are too many hits, the limits at least are final, and a second pass has far fewer.
        let mut hits = Vec::<Hit>::new();
        for sampled in [parts.len(), 0] {
            let sample = parts[..sampled].iter().step_by(PARTS_PER_SAMPLE).map(|it| read(it, 0));
            let dispatches = sample.chain(parts.iter().map(|it| read(it, capacity))).collect();
            job.compute_list(dispatches, 1 + FIRST_HITS_PER_NEIGHBOUR * neighbours, &mut hits)?;
            let count = hits[0].query as usize;
            if count <= capacity {
                job.read_more(&shared[0], 1 + count, &mut hits)?;
                let found = self.shortlisted(&hits[1..=count], routes.len())?;
                return Ok(routes
                    .iter()
                    .zip(found)
                    .map(|(route, rows)| route.as_ref().and(Some(rows)))
                    .collect());
            }
        }
        Ok(vec![None; routes.len()])
    }

    fn shortlisted(&self, hits: &[Hit], queries: usize) -> Result<Vec<Vec<(usize, u32)>>> {
        let mut of_queries = vec![Vec::new(); queries];
        for &Hit { query, candidate } in hits {
            let own = of_queries
                .get_mut(query as usize)
                .filter(|_| (candidate.part as usize) < self.parts.len());
            own.ok_or_else(|| Error::Gpu("a search named a row that does not exist".into()))?
                .push(candidate);
        }
        Ok(of_queries.into_par_iter().map(|own| Shortlist::rows_among(own, self.k)).collect())
    }
}

struct LoadedPart {
    number: usize,
    entries: usize,
    filter_words: usize,
    /// The last bindings of `probe.wgsl`.
    buffers: [DeviceBuffer; 5],
}

fn load(job: &mut Job<'_>, number: usize, part: &FilteredLists<'_>) -> Result<LoadedPart> {
    let (lists, owner) = (part.lists, part.owner.as_ref());
    let starts = job.upload_all(lists.starts, owner)?;
    let words: Vec<u32> = part.passing.map_or_else(Vec::new, |bits| {
        [bits, &[0; 4]].concat().as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    });
    // A binding that the shader will not read is filled with the starts.
    let passing = if words.is_empty() { starts.clone() } else { job.upload_all(&words, None)? };
    let [rows, codes, terms] = [
        job.upload_all(lists.rows, owner)?,
        job.upload_all(lists.codes, owner)?,
        job.upload_all(lists.terms, owner)?,
    ];
    Ok(LoadedPart {
        number,
        entries: lists.rows.len(),
        filter_words: words.len(),
        buffers: [starts, rows, codes, terms, passing],
    })
}
