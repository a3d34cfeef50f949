//! The rows that may still be among one query's nearest, and their exact ranking.

use rayon::prelude::*;

use super::Search;
use crate::tensor::{Element, Scalar};

/// With this many more rows than twice k, bounds have failed to tell them apart.
const NEAR_TIES: usize = 1024;
const FEWEST_NEW: usize = 12;
const VALUES_PER_TASK: usize = 1 << 16;
/// No distance has this rank.
const UNRANKED: u64 = 0;
const SIGN: u64 = 1 << 63;

/// Which end of the distances is wanted.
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
    fn rank(self, distance: Option<f64>) -> u64 {
        let bits = match distance {
            None => return if self.nulls_first { 1 } else { u64::MAX },
            Some(distance) if distance.is_nan() && self.nan_is_least => distance.to_bits() | SIGN,
            Some(distance) => distance.to_bits(),
        };
        let rising = if bits & SIGN == 0 { bits | SIGN } else { !bits };
        if self.descending { !rising } else { rising }
    }

    pub(super) fn distance(self, rank: u64) -> Option<f64> {
        let rising = if self.descending { !rank } else { rank };
        let bits = if rising & SIGN == 0 { !rising } else { rising ^ SIGN };
        (rank != self.rank(None)).then(|| f64::from_bits(bits).canonical())
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub position: usize,
    pub rank: u64,
    floor: f64,
    ceiling: f64,
}

pub(super) struct Shortlist {
    pub query: usize,
    /// k rows have a ceiling this low, so a row with a higher floor is out.
    pub limit: f64,
    pub candidates: Vec<Candidate>,
    after_tightening: usize,
}

impl Shortlist {
    pub fn new(query: usize) -> Self {
        Self { query, limit: f64::INFINITY, candidates: Vec::new(), after_tightening: 0 }
    }

    #[inline]
    pub fn push<T: Element>(
        &mut self,
        search: &Search<'_, T>,
        position: usize,
        floor: f64,
        ceiling: f64,
    ) {
        self.candidates.push(Candidate { position, rank: UNRANKED, floor, ceiling });
        if self.candidates.len() >= 2 * self.after_tightening.max(search.k) + FEWEST_NEW {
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

    /// Lowers the limit as far as the candidates allow, and drops those that it rules out.
    pub fn tighten<T: Element>(&mut self, search: &Search<'_, T>) {
        if self.candidates.len() >= search.k {
            let (_, kth, _) = self
                .candidates
                .select_nth_unstable_by(search.k - 1, |a, b| a.ceiling.total_cmp(&b.ceiling));
            self.limit = self.limit.min(kth.ceiling);
            self.candidates.retain(|candidate| candidate.floor <= self.limit);
        }
        if self.candidates.len() > 2 * search.k + NEAR_TIES {
            self.settle(search, false);
        }
        self.after_tightening = self.candidates.len();
    }

    /// Keeps the k that are truly first.
    pub fn settle<T: Element>(&mut self, search: &Search<'_, T>, sorts: bool) {
        let per_task = VALUES_PER_TASK.div_ceil(search.width().max(1));
        let unranked = self
            .candidates
            .par_iter_mut()
            .with_min_len(per_task)
            .filter(|candidate| candidate.rank == UNRANKED);
        unranked.for_each(|candidate| {
            candidate.rank = search.order.rank(search.distance(self.query, candidate.position))
        });
        let compare = |a: &Candidate, b: &Candidate| {
            let by_ties = || {
                search.ties.map_or(std::cmp::Ordering::Equal, |ties| ties(a.position, b.position))
            };
            a.rank.cmp(&b.rank).then_with(by_ties).then(a.position.cmp(&b.position))
        };
        if self.candidates.len() > search.k {
            self.candidates.select_nth_unstable_by(search.k, compare);
            self.candidates.truncate(search.k);
        }
        if sorts {
            self.candidates.sort_unstable_by(compare);
        }
    }
}
