//! Which pairs a search meets, and which of them it gives.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Neighbour;
use crate::tensor::{Csr, Owner};

/// A number for each query and for each position, which decides whether they meet.
#[derive(Debug, Clone, Copy)]
pub struct Labels<'a> {
    /// One for each query.
    pub queries: &'a [u32],
    /// One for each position.
    pub items: &'a [u32],
    /// Lets those of the positions stay on the GPU.
    pub owner: Option<&'a Owner>,
    /// Which pairs meet.
    pub test: LabelTest,
}

/// What the label of an item must be, beside that of a query. `screen.wgsl` has the same numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum LabelTest {
    Equal = 1,
    Unequal = 2,
    Less = 3,
}

impl Labels<'_> {
    /// Whether the labels let this pair meet.
    #[inline]
    pub fn admit(&self, query: usize, position: usize) -> bool {
        let (item, query) = (self.items[position], self.queries[query]);
        match self.test {
            LabelTest::Equal => item == query,
            LabelTest::Unequal => item != query,
            LabelTest::Less => item < query,
        }
    }

    /// Whether their order keeps all of `queries` from all of `positions`.
    pub(super) fn part(
        &self,
        queries: Range<usize>,
        positions: impl Iterator<Item = usize>,
    ) -> bool {
        self.test == LabelTest::Less
            && positions.map(|it| &self.items[it]).min() >= self.queries[queries].iter().max()
    }
}

/// Which of some pairs pass, by their indices.
pub type Condition<'a> = &'a (dyn Fn(&[Neighbour]) -> Vec<usize> + Sync);

/// What a search gives instead of each query's first k.
#[derive(Debug, Clone, Copy)]
pub enum Ending<'a> {
    /// The first k, and all that tie with the kth.
    WithTies,
    /// All pairs that the search's cutoff may leave, by position.
    Threshold,
    /// The first pair of each cell, by the distance alone.
    Cells(Cells<'a>),
}

/// The group of each position.
#[derive(Debug)]
pub struct Grouping {
    pub(super) of_item: Vec<u32>,
    pub(super) count: usize,
    pub(super) owner: Option<Owner>,
    members: OnceLock<Csr<f32>>,
}

impl Grouping {
    /// Memory grows with the largest group.
    pub fn new(of_item: Vec<u32>) -> Self {
        let count = if of_item.is_empty() {
            0
        } else {
            of_item.iter().copied().fold(0, u32::max) as usize + 1
        };
        Self { of_item, count, owner: None, members: OnceLock::new() }
    }

    /// Lets its copy stay on the GPU until it is dropped.
    pub fn lasting(self) -> Self {
        Self { owner: Some(Arc::new(())), ..self }
    }

    /// A row for each group, with its positions. Runs on the current rayon pool.
    pub(super) fn members(&self) -> &Csr<f32> {
        // Waiting for another thread's could block the very pool that is making them.
        self.members.get().unwrap_or_else(|| {
            let members = Csr::grouping(&self.of_item, self.count);
            self.members.get_or_init(|| members)
        })
    }

    /// All groups are below this.
    pub fn count(&self) -> usize {
        self.count
    }
}

/// Gathers pairs by the group of their item, and perhaps by their query.
#[derive(Debug, Clone, Copy)]
pub struct Cells<'a> {
    /// Those of the items.
    pub groups: &'a Grouping,
    /// Whether a group has a cell for each query, or one for all.
    pub is_per_query: bool,
    /// Whether all pairs that tie for first are given. Otherwise the earliest query wins.
    pub keeps_ties: bool,
    /// Without this, a pair that is plainly first may have NaN for its distance.
    pub needs_distances: bool,
    /// With a cell for each query, the pairs of other groups than these may be left out.
    pub leaders: Option<Leaders>,
}

/// The first groups by the sum of the best distances of their cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Leaders {
    /// How many.
    pub k: usize,
    /// Whether the largest sums come first.
    pub descending: bool,
}

impl Cells<'_> {
    pub(super) fn len(&self, queries: usize) -> usize {
        self.groups.count.saturating_mul(if self.is_per_query { queries } else { 1 })
    }

    #[inline]
    pub(super) fn of(&self, query: usize, position: usize, queries: usize) -> usize {
        let group = self.groups.of_item[position] as usize;
        if self.is_per_query { group * queries + query } else { group }
    }
}

/// Takes the pairs of an [`Ending`], whose number is not known beforehand. Each run fills it anew.
#[derive(Debug)]
pub struct PairList {
    pub(super) most: usize,
    pub(super) pairs: Mutex<Option<Vec<Neighbour>>>,
}

impl PairList {
    /// A search gives up once it holds more than about `most` pairs.
    pub fn new(most: usize) -> Self {
        Self { most, pairs: Mutex::default() }
    }

    /// The pairs of the last run, query after query or cell after cell. `None` if they were too many.
    pub fn take(&self) -> Option<Vec<Neighbour>> {
        self.pairs.lock().take()
    }
}
