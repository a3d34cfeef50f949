//! The course of a search, on either device.
//!
//! Each stripe screens some times more rows than all before it, so it is expected to find only that
//! many times k hits for each query. The hits then tighten the limits for the next stripe. A GPU does
//! that itself for a small k, so that one round of several stripes takes a whole block.

use std::ops::Range;

use rayon::prelude::*;

use super::bounds::{Floor, Key, can_screen};
use super::flat_index::Block;
use super::round::{Hit, Room, Round, Screen, Stripe};
use super::shortlist::Shortlist;
use super::{Answer, Search};
use crate::backend::Throttle;
use crate::tensor::{Element, Result};

/// Sorting this many hits costs the host about as much as one more round would.
const HITS_PER_ROUND: usize = 100_000;
const GROWTH: Range<usize> = 4..1024;
/// One workgroup sifts all hits of a query, so a device gains less from long stripes.
const MOST_SIFTED_GROWTH: usize = 128;
/// The room for each query's hits, in multiples of k.
const LEAST_ROOM: usize = 16;
const HITS_PER_TASK: usize = 2048;
const FIRST_ROWS: usize = 128;
const MOST_QUERIES: usize = 4096;
const MOST_HITS: usize = 1 << 21;
/// A round is the chunk between which a search is paced or cancelled.
const MOST_MULTIPLICATIONS: usize = 1 << 39;

struct Course<'a, T> {
    search: &'a Search<'a, T>,
    key: Key,
    /// `None` for a query that cannot be screened.
    floors: Vec<Option<Floor>>,
    probes: Vec<T>,
    room: Room,
}

/// Runs on the current rayon pool.
pub(super) fn run<T: Element>(
    search: &Search<'_, T>,
    screen: &mut dyn Screen<T>,
    room: Room,
    throttle: &Throttle<'_>,
    out: &mut [Answer],
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let course = Course::new(search, Room { hits: room.hits.min(MOST_HITS), ..room });
    let mut lists: Vec<_> = (0..search.queries.rows()).map(Shortlist::new).collect();
    let with_room = (course.room.hits / LEAST_ROOM / search.k).max(1);
    let most_queries = MOST_QUERIES.min(room.vectors).min(with_room);
    let mut seen = 0;
    for (selection, start) in search.selections() {
        for block in selection.blocks(start, room.vectors) {
            for lists in lists.chunks_mut(most_queries) {
                course.screen_block(screen, &block, seen, lists, throttle)?;
            }
            seen += block.places.len();
        }
    }
    let keyless = course.keyless_rows();
    lists.into_par_iter().zip(out.par_chunks_mut(search.k)).for_each(|(mut list, out)| {
        throttle.chunk(|| course.finish(&mut list, &keyless));
        out.fill(Answer::NONE);
        for (slot, candidate) in out.iter_mut().zip(list.candidates) {
            *slot = Answer::new(candidate.position, candidate.rank);
        }
    });
    throttle.cancel.check()
}

impl<'a, T: Element> Course<'a, T> {
    fn new(search: &'a Search<'a, T>, room: Room) -> Self {
        let (queries, width) = (search.queries, search.width());
        let key = Key::new::<T>(search.metric, search.order.descending, width, room.rounds_to_f16);
        let floor = |&norm: &f64| {
            (key.exists_for(norm) && can_screen::<T>(norm, width)).then(|| key.floor(norm))
        };
        let floors: Vec<_> = queries.norms.iter().map(floor).collect();
        let mut probes = vec![T::zero(); queries.rows() * width];
        probes.par_chunks_mut(width.max(1)).zip(&floors).enumerate().for_each(
            |(query, (probe, floor))| {
                if let Some(scale) = floor.map(|floor| floor.divisor.recip()) {
                    probe
                        .iter_mut()
                        .zip(queries.vector(query))
                        .for_each(|(slot, value)| *slot = T::rounded(value * scale));
                }
            },
        );
        Self { search, key, floors, probes, room }
    }

    fn screen_block(
        &self,
        screen: &mut dyn Screen<T>,
        block: &Block<'_, T>,
        seen: usize,
        lists: &mut [Shortlist],
        throttle: &Throttle<'_>,
    ) -> Result<()> {
        let k = self.search.k;
        let width = self.search.width();
        let places = block.places.len();
        let queries = lists[0].query..lists[0].query + lists.len();
        let mut sifts = k <= self.room.most_k_sifted;
        let most_growth = if sifts { MOST_SIFTED_GROWTH } else { GROWTH.end };
        let growth = (HITS_PER_ROUND / (k * queries.len())).clamp(GROWTH.start, most_growth);
        // Even if every pair in it is a hit, one column fits.
        let height = FIRST_ROWS.max(growth).max(2 * k).min(self.room.hits / queries.len());
        let pitch = places.div_ceil(height);
        let widest = (MOST_MULTIPLICATIONS / (height * queries.len() * width.max(1))).max(1);

        let (mut done, mut allowed) = (0, widest);
        while done < pitch {
            throttle.cancel.check()?;
            let mut stripes = Vec::new();
            let mut end = done;
            let last = pitch.min(done + allowed);
            while end < last && (sifts || end == done) {
                let wanted = ((seen / height + end) * (growth - 1)).max(1);
                stripes.push(Stripe::new(end..last.min(end + wanted), pitch, places));
                end = last.min(end + wanted);
            }
            let rows: usize = stripes.iter().map(|stripe| stripe.len).sum();
            let round = Round {
                block,
                stripes: &stripes,
                queries: queries.clone(),
                probes: &self.probes[queries.start * width..queries.end * width],
                terms: self.terms(lists),
                capacity: self.room.hits.min(rows * queries.len()),
            };
            // Only the host can break near-ties, so once they crowd a list it sees every stripe.
            let Some(hits) = screen.run(&round)? else {
                (allowed, sifts) = (((end - done) / 4).max(1), false);
                continue;
            };
            if hits.len() < self.room.hits / 8 {
                allowed = widest.min(allowed * 4);
            }
            self.absorb(hits, block, lists);
            done = end;
        }
        Ok(())
    }

    fn terms(&self, lists: &[Shortlist]) -> Vec<[T; 4]> {
        // Rounding a limit moves it past no floor, because floors have this precision too.
        let most = T::max_value().widened();
        let of_query = |list: &Shortlist| match self.floors[list.query] {
            Some(Floor { gain, curve, slope, .. }) => [gain, curve, slope, list.limit.min(most)],
            None => [0.0, 0.0, 0.0, -most],
        };
        let slack = |list: &Shortlist| self.floors[list.query].unwrap_or_default().wide_slack();
        let terms = lists.iter().map(of_query).chain(lists.iter().map(slack));
        terms.map(|terms| terms.map(T::rounded)).collect()
    }

    /// Each thread reads all hits and takes those of its own queries, which is faster than sorting them.
    fn absorb(&self, hits: &[Hit], block: &Block<'_, T>, lists: &mut [Shortlist]) {
        let share =
            lists.len().div_ceil(rayon::current_num_threads().min(1 + hits.len() / HITS_PER_TASK));
        lists.par_chunks_mut(share).enumerate().for_each(|(task, lists)| {
            for hit in hits {
                if let Some(list) = lists.get_mut((hit.query as usize).wrapping_sub(task * share))
                    && hit.floor::<T>() <= list.limit
                    && let Some(floor) = &self.floors[list.query]
                {
                    let place = block.places.start + hit.place as usize;
                    let norm = block.selection.index.norms[block.selection.row_at(place)].widened();
                    list.push(
                        self.search,
                        block.start + place,
                        hit.floor::<T>(),
                        floor.ceiling(hit.floor::<T>(), norm),
                    );
                }
            }
            lists.iter_mut().for_each(|list| list.tighten(self.search));
        });
    }

    /// The positions of the rows that were not screened: those with a distance, and those without.
    fn keyless_rows(&self) -> [Vec<usize>; 2] {
        let mut keyless = [Vec::new(), Vec::new()];
        for (selection, start) in self.search.selections() {
            for &row in &selection.index.special {
                let norm = selection.index.norms[row as usize].widened();
                let is_null = norm == 0.0 || selection.index.unless_null(row as usize).is_none();
                let place = selection.place_of(row).filter(|_| !self.key.exists_for(norm));
                keyless[usize::from(is_null)].extend(place.map(|place| start + place));
            }
        }
        keyless
    }

    fn finish(&self, list: &mut Shortlist, [unscreened, nulls]: &[Vec<usize>; 2]) {
        let search = self.search;
        if self.floors[list.query].is_none() {
            list.extend(search, 0..search.positions);
        } else {
            if search.order.nulls_first || list.limit == f64::INFINITY {
                list.extend(search, nulls.iter().copied());
            }
            list.extend(search, unscreened.iter().copied());
        }
        list.settle(search, true);
    }
}
