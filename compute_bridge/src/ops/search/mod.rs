//! All pairs of some queries and some items, with an ending: each query's first k, those within a
//! threshold, or the best of each cell.
//!
//! A device screens pairs in the column's own precision, and reports only those that [`bounds`]
//! cannot rule out. The host decides among these by the exact distance, so every device gives the same answer.

mod bounds;
mod cells;
pub(super) mod codes;
mod cpu;
mod dots;
mod ending;
mod flat_index;
mod gpu;
mod groups;
mod hook;
mod interval;
mod kernels;
mod leaders;
mod op;
mod probes;
mod registration;
mod round;
mod rounds;
mod score;
mod selection;
mod shortlist;
mod threads;

use std::cmp::Ordering;
use std::collections::VecDeque;

use self::bounds::Key;
use self::codes::Codes;
pub use self::ending::{Cells, Condition, Ending, Grouping, LabelTest, Labels, Leaders, PairList};
pub(crate) use self::flat_index::is_one_task;
use self::flat_index::with_queries;
pub use self::flat_index::{FlatIndex, Part, Queries};
use self::op::Answer;
pub(crate) use self::registration::MATRIX_UNITS_TRIAL;
pub(super) use self::registration::REGISTRATION;
pub use self::score::{ExactScores, Formula, ItemTerms, Score};
use self::selection::Block;
pub use self::selection::{RowList, Selection};
pub use self::shortlist::Order;
use self::threads::Threads;
use crate::tensor::{Element, Error, Metric, Owner, Result};

/// For up to this many queries, reading the rows takes longer than the arithmetic.
pub const SCANNED_QUERIES: usize = 4;
const FETCHED_AHEAD: usize = 4;
/// A GPU screens a pair about this many times as fast as the CPU does within small groups.
const SPARSENESS: usize = 1000;
/// Fewer take a GPU no longer than finding the groups takes the CPU.
const FEWEST_SPARSE_PAIRS: usize = 1 << 30;

/// Orders two items with equal scores, given their positions.
pub type Ties<'a> = &'a (dyn Fn(usize, usize) -> Ordering + Sync);

/// A query and an item.
#[derive(Debug, Clone, Copy)]
pub struct Neighbour {
    /// The row of the queries.
    pub query: usize,
    /// Counted through the selected rows of all indexes.
    pub position: usize,
    /// As [`Metric::between`] gives it, or `None` if either vector is NULL.
    pub distance: Option<f64>,
}

/// The first `k` items for each query, which [`neighbours`](Self::neighbours) reads from the result,
/// unless it is given another [`ending`](Self::ending).
#[derive(Clone, Copy)]
pub struct Search<'a, T> {
    metric: Metric,
    order: Order,
    k: usize,
    queries: Queries<'a>,
    items: &'a [Selection<'a, T>],
    positions: usize,
    ties: Option<Ties<'a>>,
    labels: Option<Labels<'a>>,
    /// Whether so few pairs meet that masking the others would waste the GPU.
    is_sparse: bool,
    /// A bit for each of the first selections, which is set if it screens that one's codes.
    coded: u64,
    condition: Option<Condition<'a>>,
    score: Option<Formula<'a>>,
    exact_scores: Option<ExactScores<'a>>,
    cutoff: Option<Formula<'a>>,
    ending: Option<(Ending<'a>, &'a PairList)>,
    threads: Threads<'a>,
}

impl<'a, T: Element> Search<'a, T> {
    /// Ties go to the earlier position.
    pub fn new(
        metric: Metric,
        order: Order,
        k: usize,
        queries: impl Into<Queries<'a>>,
        items: &'a [Selection<'a, T>],
    ) -> Result<Self> {
        let (queries, positions) = (queries.into(), items.iter().map(Selection::len).sum());
        let width = with_queries!(queries, index => index.width);
        if let Some(other) = items.iter().map(|it| it.index.width).find(|&other| other != width) {
            return Err(Error::Invalid(format!("the shapes [{other}] and [{width}] differ")));
        }
        if u32::try_from(positions).is_err() {
            return Err(Error::TooLarge(format!("{positions} items are too many for one search")));
        }
        require(
            items.iter().all(Selection::is_valid),
            "the selected rows must lie on their index",
        )?;
        let is_scan = queries.rows() <= SCANNED_QUERIES && metric != Metric::L1;
        let bit = |(it, at): (&Selection<'a, T>, u32)| {
            u64::from(is_scan && it.index.codes.get().is_some_and(Codes::are_rested)) << at
        };
        let coded = items.iter().zip(0..u64::BITS).map(bit).sum();
        Ok(Self {
            metric,
            order,
            k: k.min(positions),
            queries,
            items,
            positions,
            ties: None,
            labels: None,
            is_sparse: false,
            coded,
            condition: None,
            score: None,
            exact_scores: None,
            cutoff: None,
            ending: None,
            threads: Threads::default(),
        })
    }

    /// Asks `ties` before it falls back on positions.
    pub fn breaking_ties(self, ties: Option<Ties<'a>>) -> Self {
        Self { ties, ..self }
    }

    /// Keeps to the pairs that `labels` let meet. Memory grows with the largest label of a query.
    pub fn labelled(self, labels: Option<Labels<'a>>) -> Result<Self> {
        let sizes = (self.queries.rows(), self.positions);
        require(
            labels.is_none_or(|it| (it.queries.len(), it.items.len()) == sizes),
            "each query and each item needs one label",
        )?;
        let pairs = sizes.0.saturating_mul(sizes.1);
        let is_sparse = labels.is_some_and(|it| {
            it.test == LabelTest::Equal
                && pairs > FEWEST_SPARSE_PAIRS
                && groups::pairs_that_meet(it) < pairs / SPARSENESS
        });
        Self { labels, is_sparse, ..self }.checked()
    }

    /// Keeps to the pairs that pass `condition`. It is asked only about those that screening leaves.
    pub fn filtered(self, condition: Option<Condition<'a>>) -> Result<Self> {
        Self { condition, ..self }.checked()
    }

    /// Ranks by `exact` scores instead of the distance, and screens by bounds on `score`.
    pub fn scored(self, score: Formula<'a>, exact: ExactScores<'a>) -> Result<Self> {
        Self { score: Some(score), exact_scores: Some(exact), ..self }.checked()
    }

    /// Lets screening drop the pairs for which `cutoff` is above zero. Only a condition drops them all.
    pub fn cut_off(self, cutoff: Option<Formula<'a>>) -> Result<Self> {
        Self { cutoff, ..self }.checked()
    }

    /// Puts the pairs of `ending` in `list`. The result is then only their number.
    pub fn ending(self, ending: Ending<'a>, list: &'a PairList) -> Result<Self> {
        Self { ending: Some((ending, list)), ..self }.checked()
    }

    fn checked(mut self) -> Result<Self> {
        // A threshold is screened as a score whose limit is zero from the start.
        if self.is_threshold() {
            (self.score, self.order) = (self.cutoff, Order::default());
        }
        let mut formulas = self.score.iter().chain(&self.cutoff);
        require(
            formulas.all(|it| it.is_valid(self.queries.rows(), self.positions)),
            "a score needs each of its terms for every query and item",
        )?;
        if let Some(Cells { groups, .. }) = self.cells() {
            self.coded = 0;
            require(groups.of_item.len() == self.positions, "each item needs one group")?;
            require(
                self.labels.is_none() && self.condition.is_none() && self.score.is_none(),
                "cells take all pairs, by the distance alone",
            )?;
        }
        Ok(self)
    }

    /// What `result` says: query after query, and for each the first item first.
    pub fn neighbours<'r>(
        &self,
        result: &'r [u64],
    ) -> impl Iterator<Item = Neighbour> + use<'r, T> {
        let answers: &[Answer] =
            bytemuck::cast_slice(if self.ending.is_none() { result } else { &[] });
        let k = self.k;
        answers.iter().enumerate().filter_map(move |(index, answer)| answer.neighbour(index / k))
    }

    fn width(&self) -> usize {
        with_queries!(self.queries, index => index.width)
    }

    fn is_threshold(&self) -> bool {
        matches!(self.ending, Some((Ending::Threshold, _)))
    }

    /// Whether there is nothing to screen by.
    fn takes_every_pair(&self) -> bool {
        self.is_threshold() && self.score.is_none()
    }

    fn cells(&self) -> Option<Cells<'a>> {
        if let Some((Ending::Cells(cells), _)) = self.ending { Some(cells) } else { None }
    }

    /// The number that a shader reads for each position.
    fn item_labels(&self) -> Option<(&'a [u32], Option<&'a Owner>)> {
        self.cells()
            .map(|it| (&it.groups.of_item[..], it.groups.owner.as_ref()))
            .or(self.labels.map(|it| (it.items, it.owner)))
    }

    /// For each selection, the codes that it screens.
    fn codes_of_each(&self) -> impl Iterator<Item = Option<&'a Codes>> {
        let is_coded = |at: u32| self.coded.checked_shr(at).is_some_and(|bits| bits & 1 == 1);
        self.items
            .iter()
            .zip(0..)
            .map(move |(it, at)| it.index.codes.get().filter(|_| is_coded(at)))
    }

    fn codes(&self) -> impl Iterator<Item = &'a Codes> {
        self.codes_of_each().flatten()
    }

    /// Each with its first position.
    fn selections(&self) -> impl Iterator<Item = (Selection<'a, T>, usize)> {
        self.items.iter().scan(0, |next, &selection| {
            Some((selection, std::mem::replace(next, *next + selection.len())))
        })
    }

    /// All items, or those at the positions `members`, in blocks of up to `most_rows`.
    fn blocks(
        &self,
        most_rows: usize,
        members: Option<&'a [u32]>,
    ) -> impl Iterator<Item = Block<'a, T>> {
        let selections = self.selections().zip(self.codes_of_each());
        let blocks =
            selections.flat_map(move |((it, start), codes)| it.blocks(start, most_rows, codes));
        let narrowed = blocks.map(move |block| {
            let before = |all: &[u32], end| all.partition_point(|&it| (it as usize) < end);
            let own = block.positions();
            Block {
                members: members.map(|all| &all[before(all, own.start)..before(all, own.end)]),
                ..block
            }
        });
        narrowed.filter(|block| block.len() > 0)
    }

    /// The positions, among `members` or all, that have no `key`: those with a distance, and those without.
    fn keyless_rows(&self, key: &Key, members: Option<&[u32]>) -> [Vec<usize>; 2] {
        let mut keyless = [Vec::new(), Vec::new()];
        let mut add = |index: &FlatIndex<T>, row: usize, positions: std::ops::Range<usize>| {
            let norm = index.norms[row].widened();
            if !key.exists_for(norm) {
                keyless[usize::from(norm == 0.0 || index.unless_null(row).is_none())]
                    .extend(positions);
            }
        };
        if let Some(members) = members {
            for position in members.iter().map(|&it| it as usize) {
                self.locate(position)
                    .into_iter()
                    .for_each(|(index, row)| add(index, row, position..position + 1));
            }
            return keyless;
        }
        for (selection, start) in self.selections() {
            for row in selection.index.special.iter().map(|&it| it as usize) {
                let places = selection.places_of(row..row + 1);
                add(selection.index, row, start + places.start..start + places.end);
            }
        }
        keyless
    }

    fn admits(&self, query: usize, position: usize) -> bool {
        self.labels.is_none_or(|labels| labels.admit(query, position))
    }

    fn locate(&self, position: usize) -> Option<(&'a FlatIndex<T>, usize)> {
        let (selection, start) =
            self.selections().find(|(selection, start)| position < start + selection.len())?;
        Some((selection.index, selection.row_at(position - start)))
    }

    /// Gives each of `pairs` its distance. Rows lie far apart, so the next few are fetched meanwhile.
    fn measure<'p>(&self, pairs: impl Iterator<Item = (usize, usize, &'p mut Option<f64>)>) {
        let mut waiting = VecDeque::with_capacity(FETCHED_AHEAD);
        let settle =
            |(query, position, slot): (_, _, &mut _)| *slot = self.distance(query, position);
        for pair in pairs {
            if let Some((index, row)) = self.locate(pair.1) {
                platform::prefetch(&index.norms[row..=row]);
                platform::prefetch(index.vector(row));
            }
            if waiting.len() == FETCHED_AHEAD {
                waiting.drain(..1).for_each(settle);
            }
            waiting.push_back(pair);
        }
        waiting.into_iter().for_each(settle);
    }

    fn distance(&self, query: usize, position: usize) -> Option<f64> {
        let (index, row) = self.locate(position)?;
        let item = index.unless_null(row)?;
        with_queries!(self.queries, queries => self.metric.between(item, queries.unless_null(query)?))
    }
}

fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(rule.into())) }
}
