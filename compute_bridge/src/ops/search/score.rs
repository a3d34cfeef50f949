//! A score computed from a distance, and bounds on it from bounds on that distance.

use std::sync::Arc;

use rayon::prelude::*;

use super::Neighbour;
use super::interval::Interval;
use crate::tensor::{Function, Owner};

const ROWS_PER_TASK: usize = 1 << 14;

/// An expression over the distance of a pair. It need only come within rounding of the exact score.
/// Wherever the distance or a term is NULL, the score must be NULL too.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Score {
    /// The distance itself.
    Distance,
    /// One of the item's terms.
    Item(usize),
    /// One of the query's terms. Constants are such terms, so that they are no part of a shader.
    Query(usize),
    /// A function of one or two scores.
    Call(Function, Vec<Score>),
    /// A score rounded, either way, to this many decimal places.
    Rounded(Box<Score>, i8),
}

impl Score {
    /// Whether it reads no term of the item, and only ever rises with the distance, or only falls.
    pub(super) fn is_monotonic(&self) -> bool {
        use Function::{Add, Divide, Exp, Multiply, Negate, Sqrt, Subtract};
        let varies = |part: &&Self| part.any(&|it| matches!(it, Self::Distance | Self::Item(_)));
        match self {
            Self::Distance => true,
            Self::Rounded(value, _) => value.is_monotonic(),
            Self::Call(Add | Subtract | Multiply | Divide | Negate | Sqrt | Exp, arguments) => {
                matches!(Vec::from_iter(arguments.iter().filter(varies))[..], [only] if only.is_monotonic())
            }
            _ => false,
        }
    }

    /// Whether it or one of its parts `is_wanted`.
    pub(super) fn any(&self, is_wanted: &impl Fn(&Self) -> bool) -> bool {
        is_wanted(self)
            || match self {
                Self::Call(_, arguments) => arguments.iter().any(|it| it.any(is_wanted)),
                Self::Rounded(value, _) => value.any(is_wanted),
                Self::Distance | Self::Item(_) | Self::Query(_) => false,
            }
    }
}

/// The parts of a score that depend on the item alone.
#[derive(Debug, Default)]
pub struct ItemTerms {
    pub(super) count: usize,
    /// Position after position.
    pub(super) values: Vec<f32>,
    /// Of each term, over all items.
    ranges: Vec<Option<Interval>>,
    pub(super) owner: Option<Owner>,
}

impl ItemTerms {
    /// Each of `terms` has a value for every position, with NaN for NULL. Runs on the current rayon pool.
    pub fn new(terms: &[Vec<f64>]) -> Self {
        let (count, rows) = (terms.len(), terms.iter().map(|term| term.len()).min().unwrap_or(0));
        // A shader need not keep NaN, and this is as far out of bounds.
        let value = |at: usize| {
            Interval::point(terms[at % count][at / count]).map_or(f32::MAX, |it| it.low as f32)
        };
        let values =
            (0..count * rows).into_par_iter().with_min_len(ROWS_PER_TASK).map(value).collect();
        let range = |term: &Vec<f64>| {
            let points = term.par_iter().with_min_len(ROWS_PER_TASK).map(|&it| Interval::point(it));
            points.try_reduce_with(|a, b| Interval::new(a.low.min(b.low), a.high.max(b.high)))?
        };
        Self { count, values, ranges: terms.iter().map(range).collect(), owner: None }
    }

    /// Lets its copy stay on the GPU until it is dropped.
    pub fn lasting(self) -> Self {
        Self { owner: Some(Arc::new(())), ..self }
    }
}

/// A score with the values of its terms.
#[derive(Debug, Clone, Copy)]
pub struct Formula<'a> {
    /// The expression.
    pub score: &'a Score,
    /// For [`Score::Item`].
    pub items: &'a ItemTerms,
    /// For [`Score::Query`]: each term's value for every query, with NaN for NULL.
    pub queries: &'a [Vec<f64>],
}

/// The exact scores of some pairs, or `None` for NULL.
pub type ExactScores<'a> = &'a (dyn Fn(&[Neighbour]) -> Vec<Option<f64>> + Sync);

impl Formula<'_> {
    pub(super) fn is_valid(&self, queries: usize, positions: usize) -> bool {
        let is_faulty = |part: &Score| match part {
            Score::Item(term) => *term >= self.items.count,
            Score::Query(term) => *term >= self.queries.len(),
            Score::Call(function, arguments) => function.parameters().len() != arguments.len(),
            Score::Distance | Score::Rounded(..) => false,
        };
        !self.score.any(&is_faulty)
            && self.items.values.len() == self.items.count * positions
            && self.queries.iter().all(|term| term.len() == queries)
    }

    /// Bounds on the score of `query` with the item at `position`, or with any item. `None` if
    /// it may be NULL, NaN or huge.
    pub(super) fn bounds(
        &self,
        query: usize,
        position: Option<usize>,
        distance: Interval,
    ) -> Option<Interval> {
        self.bounds_of(self.score, query, position, Interval::new(distance.low, distance.high)?)
    }

    fn bounds_of(
        &self,
        score: &Score,
        query: usize,
        position: Option<usize>,
        distance: Interval,
    ) -> Option<Interval> {
        let of = |part| self.bounds_of(part, query, position, distance);
        match (score, position) {
            (Score::Distance, _) => Some(distance),
            (Score::Item(term), None) => self.items.ranges[*term],
            (Score::Item(term), Some(position)) => {
                let rounded = self.items.values[position * self.items.count + term];
                Some(Interval::point(rounded.into())?.widened(0.0))
            }
            (Score::Query(term), _) => Interval::point(self.queries[*term][query]),
            (Score::Rounded(value, places), _) => Some(of(value)?.widened(unit_of(*places))),
            (Score::Call(function, arguments), _) => {
                let second = arguments.get(1).map_or(Interval::point(0.0), of)?;
                Interval::apply(*function, of(&arguments[0])?, second)
            }
        }
    }
}

/// The most that rounding to `places` moves a number.
pub(super) fn unit_of(places: i8) -> f64 {
    10f64.powi(-i32::from(places))
}
