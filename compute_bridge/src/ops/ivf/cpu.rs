//! Reading the lists on the CPU. The queries that probe a list read it together, a team at a time.

use parking_lot::Mutex;
use rayon::prelude::*;

use super::route::{Probe, Route, probes_of};
use super::shortlist::{Candidate, Shortlist};
use super::{Candidates, Probing};
use crate::backend::Throttle;
use crate::ops::search::codes;

/// One thread reads this much sooner than another could wake.
const BYTES_PER_TASK: usize = 1 << 20;
const ENTRIES_FETCHED_AHEAD: usize = 4;
const QUERIES_AT_ONCE: usize = 4096;
const TEAM: usize = 4;
/// These queries fit the first cache beside a row.
const MOST_READERS: usize = 32;

/// A query as it reads one list.
struct Reader<'a> {
    probe: Probe,
    coded: &'a [i16],
    kept: Shortlist,
}

impl Probing<'_> {
    pub(super) fn read_on_cpu(&self, throttle: &Throttle<'_>) -> Candidates {
        let (mut found, sizes) = (Vec::new(), self.list_sizes());
        for queries in self.queries.chunks(QUERIES_AT_ONCE * self.width) {
            let routes = self.routes(queries, &sizes, throttle);
            found.extend(self.candidates(&routes, throttle));
        }
        found
    }

    fn candidates(&self, routes: &[Option<Route>], throttle: &Throttle<'_>) -> Candidates {
        let (probes, shortlists) = (
            probes_of(routes),
            Vec::from_iter(routes.iter().map(|_| Mutex::new(Shortlist::new(self.k)))),
        );
        let visits = Vec::from_iter(
            probes.chunk_by(|a, b| a.list == b.list).flat_map(|same| same.chunks(MOST_READERS)),
        );
        let bytes: usize = routes.iter().flatten().map(|it| it.rows * it.coded.len()).sum();
        let visits_per_task = (BYTES_PER_TASK * visits.len()).div_ceil(bytes.max(1));
        visits.par_iter().with_min_len(visits_per_task).for_each(|probes| {
            let reader = |&probe: &Probe| {
                let mut kept = Shortlist::new(self.k);
                kept.limit = shortlists[probe.query as usize].lock().limit;
                Some(Reader { probe, coded: &routes[probe.query as usize].as_ref()?.coded, kept })
            };
            let mut readers = Vec::from_iter(probes.iter().filter_map(reader));
            throttle.chunk(|| self.read(probes[0].list as usize, &mut readers));
            for Reader { probe, kept, .. } in readers {
                let mut shared = shortlists[probe.query as usize].lock();
                kept.kept.into_iter().for_each(|candidate| shared.push(candidate));
            }
        });
        let rows = |(route, own): (&Option<_>, Mutex<Shortlist>)| {
            route.as_ref().map(|_| Shortlist::rows_among(own.into_inner().kept, self.k))
        };
        routes.iter().zip(shortlists).map(rows).collect()
    }

    fn read(&self, list: usize, readers: &mut [Reader<'_>]) {
        let (len, (teams, rest)) = (codes::row_bytes(self.width), readers.as_chunks_mut::<TEAM>());
        for (part, own) in (0..).zip(self.parts) {
            let lists = own.lists;
            let codes_of = |entry: usize| lists.codes.get(entry * len..(entry + 1) * len);
            for entry in lists.entries(list).filter(|&it| own.passes(lists.rows[it])) {
                let ahead =
                    codes_of(entry + ENTRIES_FETCHED_AHEAD).filter(|_| own.passing.is_none());
                ahead.into_iter().for_each(platform::prefetch);
                let (codes, terms) =
                    (codes_of(entry).unwrap_or_default(), &lists.terms[2 * entry..][..2]);
                let offer = |(Reader { probe, kept, .. }, product): (&mut Reader<'_>, f32)| {
                    let (key, slack) =
                        (probe.base + terms[0] - probe.gain * product, probe.gain * terms[1]);
                    if key - slack <= kept.limit {
                        kept.push(Candidate {
                            floor: key - slack,
                            ceiling: key + slack,
                            part,
                            row: lists.rows[entry],
                        });
                    }
                };
                for team in &mut *teams {
                    let products = codes::products(codes, team.each_ref().map(|it| it.coded));
                    team.iter_mut().zip(products).for_each(offer);
                }
                for reader in &mut *rest {
                    let product = codes::product(codes, reader.coded);
                    offer((reader, product));
                }
            }
        }
    }
}
