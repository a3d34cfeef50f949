//! The rows that may still be among one query's nearest, and their exact ranking.

use std::cmp::Ordering;
use std::ops::Range;

use super::threads::Threads;
use super::{Neighbour, Search};
use crate::tensor::graph::pieces;
use crate::tensor::{Element, Scalar};

/// With this many more rows than twice k, bounds have failed to tell them apart.
const NEAR_TIES: usize = 1024;
const FEWEST_NEW: usize = 12;
/// A condition is asked about at least this many rows at a time, and at most this many wait for it.
const FEWEST_TESTED: usize = 32;
const MOST_UNTESTED: usize = 8192;
const VALUES_PER_TASK: usize = 1 << 16;
const PAIRS_PER_TASK: usize = 1 << 14;
/// No distance has this rank.
const UNRANKED: u64 = 0;
const SIGN: u64 = 1 << 63;

/// Which end of the distances, or of the scores, is wanted.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Order {
    /// Whether the largest come first.
    pub descending: bool,
    /// Whether rows without a distance come before the others.
    pub nulls_first: bool,
    /// Whether NaN is below every number and not above, as it is when distances are negated.
    pub nan_is_least: bool,
}

impl Order {
    /// An integer that rises along this order.
    pub fn rank(self, distance: Option<f64>) -> u64 {
        let bits = match distance {
            None => return if self.nulls_first { 1 } else { u64::MAX },
            Some(distance) if distance.is_nan() && self.nan_is_least => distance.to_bits() | SIGN,
            Some(distance) => distance.to_bits(),
        };
        let rising = if bits & SIGN == 0 { bits | SIGN } else { !bits };
        if self.descending { !rising } else { rising }
    }
}

#[derive(Debug, Clone, Copy)]
struct Candidate {
    position: usize,
    floor: f64,
    ceiling: f64,
    /// Known once it has a rank.
    distance: Option<f64>,
    rank: u64,
}

pub(super) struct Shortlist {
    pub query: usize,
    /// k rows have a ceiling this low, so a row with a higher floor is out.
    pub limit: f64,
    /// The reach that was last found, and the limit that it is of.
    pub known_limits: [f64; 2],
    /// How many exact distances it has needed so far.
    pub measured: usize,
    candidates: Vec<Candidate>,
    /// Rows that the search's condition has yet to pass.
    untested: Vec<Candidate>,
    /// How many candidates those steps left. Each waits for twice as many.
    after_tightening: usize,
    after_settling: usize,
}

impl Shortlist {
    pub fn new<T: Element>(search: &Search<'_, T>, query: usize) -> Self {
        let limit = if search.is_threshold() { 0.0 } else { f64::INFINITY };
        Self {
            query,
            limit,
            known_limits: [f64::NAN; 2],
            measured: 0,
            candidates: Vec::new(),
            untested: Vec::new(),
            after_tightening: 0,
            after_settling: 0,
        }
    }

    /// Finding the `reach` of a limit takes a search, so only a new limit gets one.
    pub fn update_reach(&mut self, reach: impl FnOnce(f64) -> f64) {
        if self.known_limits[1] != self.limit {
            self.known_limits = [reach(self.limit), self.limit];
        }
    }

    pub fn len(&self) -> usize {
        self.candidates.len()
    }

    /// The pairs of a finished list.
    pub fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.candidates.iter().map(|candidate| self.neighbour(candidate))
    }

    /// Those of all `lists`, end to end.
    pub fn all_neighbours(lists: &[Self], threads: Threads<'_>) -> Vec<Neighbour> {
        let blank = Neighbour { query: 0, position: 0, distance: None };
        let mut pairs = threads.filled(blank, lists.iter().map(Self::len).sum());
        let per_task = (lists.len() * PAIRS_PER_TASK).div_ceil(pairs.len().max(1));
        threads.share_out(
            &mut pieces(&mut pairs, lists.iter().map(Self::len)),
            per_task,
            |first, own| {
                for (slots, list) in own.iter_mut().zip(&lists[first..]) {
                    slots.iter_mut().zip(list.neighbours()).for_each(|(slot, pair)| *slot = pair);
                }
            },
        );
        pairs
    }

    fn neighbour(&self, &Candidate { position, distance, .. }: &Candidate) -> Neighbour {
        Neighbour { query: self.query, position, distance }
    }

    #[inline]
    pub fn push<T: Element>(
        &mut self,
        search: &Search<'_, T>,
        position: usize,
        floor: f64,
        ceiling: f64,
    ) {
        let (list, most) = match search.condition {
            Some(_) => (&mut self.untested, MOST_UNTESTED),
            None => (&mut self.candidates, 2 * self.after_tightening.max(search.k) + FEWEST_NEW),
        };
        list.push(Candidate { position, floor, ceiling, distance: None, rank: UNRANKED });
        if list.len() >= most {
            self.tighten(search);
        }
    }

    /// Adds rows of which screening knows nothing.
    pub fn extend<T: Element>(
        &mut self,
        search: &Search<'_, T>,
        positions: impl Iterator<Item = usize>,
    ) {
        let query = self.query;
        for position in positions.filter(|&position| search.admits(query, position)) {
            self.push(search, position, f64::NEG_INFINITY, f64::INFINITY);
        }
    }

    /// For `positions` that will be screened again. The limit holds, as the rows that set it come back.
    pub fn forget(&mut self, positions: Range<usize>) {
        self.candidates.retain(|candidate| !positions.contains(&candidate.position));
    }

    /// Lowers the limit as far as the candidates allow, and drops those that it rules out.
    pub fn tighten<T: Element>(&mut self, search: &Search<'_, T>) {
        self.test(search);
        self.lower_limit(search);
        if !search.is_threshold() && self.len() > 2 * self.after_settling.max(search.k) + NEAR_TIES
        {
            self.settle(search);
            self.after_settling = self.len();
        }
        self.after_tightening = self.len();
    }

    fn lower_limit<T: Element>(&mut self, search: &Search<'_, T>) {
        if !search.is_threshold() && self.len() >= search.k {
            let (_, kth, _) = self
                .candidates
                .select_nth_unstable_by(search.k - 1, |a, b| a.ceiling.total_cmp(&b.ceiling));
            self.limit = self.limit.min(kth.ceiling);
            self.candidates.retain(|candidate| candidate.floor <= self.limit);
        }
    }

    /// Puts the untested rows to the condition. The most promising go first, and mostly rule out the rest.
    fn test<T: Element>(&mut self, search: &Search<'_, T>) {
        let Some(condition) = search.condition else { return };
        let mut count = FEWEST_TESTED.max(2 * search.k);
        while !self.untested.is_empty() {
            let rest = self.untested.len().saturating_sub(count);
            self.untested.select_nth_unstable_by(rest, |a, b| b.floor.total_cmp(&a.floor));
            let mut batch = self.untested.split_off(rest);
            self.measured += batch.len();
            measure(search, self.query, &mut batch);
            let pairs = Vec::from_iter(batch.iter().map(|candidate| self.neighbour(candidate)));
            self.candidates.extend(condition(&pairs).into_iter().filter_map(|at| batch.get(at)));
            self.lower_limit(search);
            self.untested.retain(|candidate| candidate.floor <= self.limit);
            count *= 4;
        }
    }

    /// Leaves the list's answer, in order.
    pub fn finish<T: Element>(&mut self, search: &Search<'_, T>) {
        self.test(search);
        if search.is_threshold() {
            self.candidates.sort_unstable_by_key(|candidate| candidate.position);
            measure(search, self.query, &mut self.candidates);
            self.candidates.retain(|it| it.distance.is_some() || search.score.is_none());
        } else {
            self.settle(search);
            self.candidates.sort_unstable_by(|a, b| compare(search, a, b));
        }
    }

    /// Keeps the k that are truly first, and their peers if those are wanted.
    fn settle<T: Element>(&mut self, search: &Search<'_, T>) {
        // Testing has measured its rows already.
        if search.condition.is_none() {
            self.measured += self.len() - self.after_settling.min(self.len());
            measure(search, self.query, &mut self.candidates);
        }
        let is_unranked = |candidate: &Candidate| candidate.rank == UNRANKED;
        let scores = search.exact_scores.map(|exact| {
            let unranked = self.candidates.iter().filter(|it| is_unranked(it));
            let pairs = Vec::from_iter(unranked.map(|it| self.neighbour(it)));
            if pairs.is_empty() { Vec::new() } else { exact(&pairs) }
        });
        for (at, candidate) in self.candidates.iter_mut().filter(|it| is_unranked(it)).enumerate() {
            let score =
                scores.as_ref().map_or(candidate.distance, |it| it.get(at).copied().flatten());
            candidate.rank = search.order.rank(score.map(Scalar::canonical));
        }
        if self.len() > search.k {
            let (_, kth, _) =
                self.candidates.select_nth_unstable_by(search.k - 1, |a, b| compare(search, a, b));
            match (search.ending, kth.rank) {
                (Some(_), last) => self.candidates.retain(|candidate| candidate.rank <= last),
                (None, _) => self.candidates.truncate(search.k),
            }
        }
    }
}

/// Gives each candidate that has no rank its exact distance.
fn measure<T: Element>(search: &Search<'_, T>, query: usize, candidates: &mut [Candidate]) {
    let per_task = VALUES_PER_TASK.div_ceil(search.width().max(1));
    search.threads.share_out(candidates, per_task, |_, candidates| {
        let unranked = candidates.iter_mut().filter(|it| it.rank == UNRANKED);
        search.measure(unranked.map(|it| (query, it.position, &mut it.distance)));
    });
}

fn compare<T: Element>(search: &Search<'_, T>, a: &Candidate, b: &Candidate) -> Ordering {
    let by_ties = || search.ties.map_or(Ordering::Equal, |ties| ties(a.position, b.position));
    a.rank.cmp(&b.rank).then_with(by_ties).then(a.position.cmp(&b.position))
}
