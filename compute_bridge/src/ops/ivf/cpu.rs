//! Reading the lists on the CPU.

use rayon::prelude::*;

use super::route::Route;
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
            found.par_extend(
                routes.par_iter().map(|route| Some(self.candidates(route.as_ref()?, throttle))),
            );
        }
        found
    }

    fn candidates(&self, route: &Route, throttle: &Throttle<'_>) -> Vec<(usize, u32)> {
        let read = |mut kept: Shortlist, &list: &(f32, usize)| {
            throttle.chunk(|| self.read(route, list, &mut kept));
            kept
        };
        let lists_per_task =
            (BYTES_PER_TASK * route.lists.len()).div_ceil(route.rows * route.coded.len());
        let lists = route.lists.par_iter().with_min_len(lists_per_task);
        let lists = lists.fold(|| Shortlist::new(self.k), read);
        Shortlist::rows_among(lists.flat_map_iter(|it| it.kept).collect(), self.k)
    }

    fn read(&self, route: &Route, (base, list): (f32, usize), kept: &mut Shortlist) {
        let (query, gain) = (&route.coded[..], route.gain);
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (part, own) in (0..).zip(self.parts) {
                    let lists = own.lists;
                    let codes_of = |entry: usize| {
                        lists.codes.get(entry * query.len()..(entry + 1) * query.len())
                    };
                    for entry in lists.entries(list).filter(|&it| own.passes(lists.rows[it])) {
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
