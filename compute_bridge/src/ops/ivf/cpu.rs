//! Reading the lists on the CPU.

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
        let bytes: usize = routes.iter().flatten().map(|it| it.rows * it.coded.len()).sum();
        let probes_per_task = (BYTES_PER_TASK * probes.len()).div_ceil(bytes.max(1));
        probes.par_iter().with_min_len(probes_per_task).for_each(|probe| {
            let (shared, mut own) = (&shortlists[probe.query as usize], Shortlist::new(self.k));
            own.limit = shared.lock().limit;
            if let Some(route) = &routes[probe.query as usize] {
                throttle.chunk(|| self.read(probe, &route.coded, &mut own));
            }
            let mut shared = shared.lock();
            own.kept.into_iter().for_each(|candidate| shared.push(candidate));
        });
        let rows = |(route, own): (&Option<_>, Mutex<Shortlist>)| {
            route.as_ref().map(|_| Shortlist::rows_among(own.into_inner().kept, self.k))
        };
        routes.iter().zip(shortlists).map(rows).collect()
    }

    fn read(&self, &Probe { list, base, gain, .. }: &Probe, query: &[i16], kept: &mut Shortlist) {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (part, own) in (0..).zip(self.parts) {
                    let lists = own.lists;
                    let codes_of = |entry: usize| {
                        lists.codes.get(entry * query.len()..(entry + 1) * query.len())
                    };
                    for entry in
                        lists.entries(list as usize).filter(|&it| own.passes(lists.rows[it]))
                    {
                        let ahead = codes_of(entry + ENTRIES_FETCHED_AHEAD)
                            .filter(|_| own.passing.is_none());
                        ahead.into_iter().for_each(platform::prefetch);
                        let product = codes::product(codes_of(entry).unwrap_or_default(), query);
                        let key = base + lists.terms[2 * entry] - gain * product;
                        let slack = gain * lists.terms[2 * entry + 1];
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
