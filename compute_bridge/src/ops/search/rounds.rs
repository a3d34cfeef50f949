//! The course of a search for each query's pairs, on either device.
//!
//! Each stripe screens some times more rows than all before it, so it is expected to find only that
//! many times k hits for each query. The hits then tighten the limits for the next stripe. A GPU does
//! that itself for a small k, so that one round of several stripes takes a whole block. A threshold
//! is a limit from the start, and needs one stripe.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::probes::{Probe, Probes};
use super::round::{Hit, Room, Round, Screen, Stripe};
use super::selection::Block;
use super::shortlist::Shortlist;
use super::{SCANNED_QUERIES, Search};
use crate::backend::Throttle;
use crate::tensor::{Element, Result, steps};

/// Sorting this many hits costs the host about as much as one more round would.
const HITS_PER_ROUND: usize = 100_000;
const GROWTH: Range<usize> = 4..1024;
/// One workgroup sifts all hits of a query, so a device gains less from long stripes.
const MOST_SIFTED_GROWTH: usize = 128;
/// The room for each query's hits, in multiples of k.
const LEAST_ROOM: usize = 16;
const HITS_PER_TASK: usize = 1024;
const QUERIES_PER_TASK: usize = 64;
const TASKS_PER_THREAD: usize = 4;
const FIRST_ROWS: usize = 128;
const MOST_QUERIES: usize = 4096;
/// With a count for each query, their list fills a power of two.
const MOST_HITS: usize = (1 << 21) - MOST_QUERIES;
/// Under a condition, a device first keeps this many times k hits, in the hope that k of them pass.
const SPARES: usize = 4;
/// Codes may leave a query this many rows, and one in [`ROWS_PER_CANDIDATE`]. With more, reading the values is faster.
const FEWEST_CANDIDATES: usize = 512;
const ROWS_PER_CANDIDATE: usize = 128;
/// A round is the chunk between which a search is paced or cancelled.
pub(super) const MOST_MULTIPLICATIONS: usize = 1 << 39;

/// What all parts of one run share.
pub(super) struct Course<'a, T> {
    pub search: &'a Search<'a, T>,
    pub throttle: &'a Throttle<'a>,
    pub room: Room,
    /// The pairs on all shortlists.
    held: AtomicUsize,
    /// Whether the condition has rejected too many of the hits that a device kept.
    is_picky: AtomicBool,
    is_crowded: AtomicBool,
}

impl<'a, T: Element> Course<'a, T> {
    pub fn new(search: &'a Search<'a, T>, room: Room, throttle: &'a Throttle<'a>) -> Self {
        Self {
            search,
            throttle,
            room,
            held: AtomicUsize::new(0),
            is_picky: false.into(),
            is_crowded: false.into(),
        }
    }

    /// Whether it has given up, for holding too many pairs.
    pub fn is_full(&self) -> bool {
        self.is_crowded()
            || self
                .search
                .ending
                .is_some_and(|(_, list)| self.held.load(Ordering::Relaxed) > list.most)
    }

    /// Whether that is because codes tell too few rows apart.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded.load(Ordering::Relaxed)
    }

    /// The finished lists of `queries`, among the positions `members` or among all. Runs on the current rayon pool.
    pub fn run(
        &self,
        screen: &mut dyn Screen<T>,
        queries: Vec<usize>,
        members: Option<&[u32]>,
    ) -> Result<Vec<Shortlist>> {
        let search = self.search;
        let mut lists = Vec::from_iter(queries.iter().map(|&query| Shortlist::new(search, query)));
        let probes = Probes::new(search, queries, self.room.coarseness);
        let with_room = (self.most_hits() / LEAST_ROOM / self.kept().max(search.k).max(1)).max(1);
        let most_queries = MOST_QUERIES.min(self.room.vectors).min(with_room);
        let mut seen = 0;
        for block in
            search.blocks(self.room.vectors, members).filter(|_| !search.takes_every_pair())
        {
            for own in steps(lists.len(), most_queries) {
                self.screen_block(screen, &probes, &block, seen, own.start, &mut lists[own])?;
            }
            seen += block.len();
        }

        let [unscreened, nulls] = search.keyless_rows(&probes.key, members);
        let per_task = lists.len().div_ceil(TASKS_PER_THREAD * search.threads.count());
        let finish = |(list, probe): (&mut Shortlist, &Option<Probe>)| {
            self.counting(list, |list| {
                match (members, probe.is_none() || search.takes_every_pair()) {
                    (Some(members), true) => {
                        list.extend(search, members.iter().map(|&it| it as usize))
                    }
                    (None, true) => list.extend(search, 0..search.positions),
                    (_, false) => {
                        if search.order.nulls_first || list.limit == f64::INFINITY {
                            list.extend(search, nulls.iter().copied());
                        }
                        list.extend(search, unscreened.iter().copied());
                    }
                }
                list.finish(search);
            });
        };
        search.threads.share_out(&mut lists, per_task, |first, own| {
            own.iter_mut().zip(&probes.each[first..]).for_each(finish)
        });
        self.throttle.cancel.check().map(|()| lists)
    }

    /// Does one chunk of `work` on `list`, unless the search is cancelled or has given up.
    fn counting(&self, list: &mut Shortlist, work: impl FnOnce(&mut Shortlist)) {
        if !self.is_full() {
            let before = list.len();
            self.throttle.chunk(|| work(list));
            self.held.fetch_add(list.len().wrapping_sub(before), Ordering::Relaxed);
        }
    }

    /// How many hits of each query a device may narrow them to, or 0 if it must report all.
    fn kept(&self) -> usize {
        let (search, most) = (self.search, self.room.most_k_sifted);
        let is_hopeful = search.score.is_none()
            && 2 * search.k <= most
            && !self.is_picky.load(Ordering::Relaxed);
        match search.condition {
            _ if search.is_threshold() => 0,
            None => search.k,
            Some(_) if is_hopeful => most.min(SPARES * search.k),
            Some(_) => 0,
        }
    }

    fn most_hits(&self) -> usize {
        self.room.hits.min(MOST_HITS)
    }

    /// `lists` are those of the probes from `first` on, which have met `seen` rows before.
    fn screen_block(
        &self,
        screen: &mut dyn Screen<T>,
        probes: &Probes<'_, T>,
        block: &Block<'_, T>,
        seen: usize,
        first: usize,
        lists: &mut [Shortlist],
    ) -> Result<()> {
        let (search, most_hits) = (self.search, self.most_hits());
        let (k, width, places) = (self.kept().max(search.k).max(1), search.width(), block.len());
        let queries = first..first + lists.len();
        let kept = self.kept();
        let mut sifts = (1..=self.room.most_k_sifted).contains(&kept);
        let most_growth = if sifts { MOST_SIFTED_GROWTH } else { GROWTH.end };
        let growth = (HITS_PER_ROUND / (k * queries.len())).clamp(GROWTH.start, most_growth);
        // Even if every pair in it is a hit, one column fits.
        let height = FIRST_ROWS.max(growth).max(2 * k).min(most_hits / queries.len());
        let pitch = places.div_ceil(height);
        let widest = (MOST_MULTIPLICATIONS / (height * queries.len() * width.max(1))).max(1);

        let (mut done, mut allowed) = (0, widest);
        while done < pitch && !self.is_full() {
            self.throttle.cancel.check()?;
            let mut stripes = Vec::new();
            let mut end = done;
            let last = pitch.min(done + allowed);
            // Only the host turns a limit on scores into one on floors, which spares most pairs their score.
            let is_early = search.score.is_some() && seen + done == 0;
            let most_stripes = match sifts {
                true if is_early && queries.len() > SCANNED_QUERIES => 2,
                true => usize::MAX,
                false => 1,
            };
            while end < last && stripes.len() < most_stripes {
                let wanted = ((seen / height + end) * (growth - 1)).max(1);
                let next = if search.is_threshold() { last } else { last.min(end + wanted) };
                stripes.push(Stripe::new(end..next, pitch, places));
                end = next;
            }
            let rows: usize = stripes.iter().map(|stripe| stripe.len).sum();
            search.threads.share_out(lists, QUERIES_PER_TASK, |at, own| {
                (first + at..)
                    .zip(own)
                    .for_each(|(query, list)| list.update_reach(|it| probes.reach(query, it)));
            });
            let limits = Vec::from_iter(lists.iter().map(|list| list.known_limits));
            let round = Round {
                block,
                stripes: &stripes,
                kept,
                queries: queries.clone(),
                probes: probes.values(&queries),
                coded_probes: probes.codes(&queries),
                terms: probes.terms(&queries, &limits),
                capacity: most_hits.min(rows * queries.len()),
            };
            // Only the host can break near-ties, so once they crowd a list it sees every stripe.
            let Some(hits) = screen.run(&round)? else {
                (allowed, sifts) = (((end - done) / 4).max(1), false);
                continue;
            };
            if hits.len() < most_hits / 8 {
                allowed = widest.min(allowed * 4);
            }
            self.absorb(hits, probes, block, first, lists);
            if search.condition.is_some() && kept > 0 && !have_enough::<T>(lists, hits, kept) {
                self.is_picky.store(true, Ordering::Relaxed);
                for list in &mut *lists {
                    self.counting(list, |list| list.forget(block.positions()));
                }
                return self.screen_block(screen, probes, block, seen, first, lists);
            }
            done = end;
        }
        Ok(())
    }

    /// Each thread reads all hits and takes those of its own queries, which is faster than sorting them.
    fn absorb(
        &self,
        hits: &[Hit],
        probes: &Probes<'_, T>,
        block: &Block<'_, T>,
        first: usize,
        lists: &mut [Shortlist],
    ) {
        let search = self.search;
        let most_candidates = match search.coded {
            0 => usize::MAX,
            _ => FEWEST_CANDIDATES + LEAST_ROOM * search.k + search.positions / ROWS_PER_CANDIDATE,
        };
        // Asking the condition about a list takes as long as reading that many hits.
        let tasks = hits.len() / HITS_PER_TASK + search.condition.map_or(0, |_| lists.len());
        let threads = search.threads.count().min(1 + tasks);
        let share = lists.len().div_ceil(threads);
        search.threads.share_out(lists, share, |before_own, lists| {
            let held = |lists: &[Shortlist]| lists.iter().map(Shortlist::len).sum::<usize>();
            let before = held(lists);
            for hit in hits {
                let (query, place) = (hit.query as usize, hit.place as usize);
                if let Some(list) = lists.get_mut(query.wrapping_sub(before_own))
                    && (search.score.is_some() || hit.floor::<T>() <= list.limit)
                    && let (position, norm) = (block.position(place), block.norm(place).widened())
                    && let Some([floor, ceiling]) =
                        probes.bounds(first + query, position, hit.floor::<T>(), norm)
                    && floor <= list.limit
                {
                    list.push(search, position, floor, ceiling);
                    if list.len() + list.measured > most_candidates {
                        return self.is_crowded.store(true, Ordering::Relaxed);
                    }
                }
            }
            lists.iter_mut().for_each(|list| list.tighten(search));
            self.held.fetch_add(held(lists).wrapping_sub(before), Ordering::Relaxed);
        });
    }
}

/// Whether each list's limit rules out all pairs that a device has dropped, when it `kept` that many `hits` of each.
fn have_enough<T: Element>(lists: &[Shortlist], hits: &[Hit], kept: usize) -> bool {
    let mut found = vec![(0, f64::NEG_INFINITY); lists.len()];
    for hit in hits {
        let (count, highest) = &mut found[hit.query as usize];
        (*count, *highest) = (*count + 1, hit.floor::<T>().max(*highest));
    }
    lists.iter().zip(found).all(|(list, (count, highest))| count < kept || list.limit <= highest)
}
