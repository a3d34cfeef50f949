//! Queries as a device takes them, and what their limits mean for it.

use std::ops::Range;

use super::bounds::{Floor, Key, can_screen};
use super::flat_index::with_queries;
use super::interval::{Interval, LARGEST};
use super::score::Formula;
use super::{Search, codes};
use crate::tensor::Element;
use crate::tensor::graph::pieces;

/// To a shader, a score that has no bounds. See `score.wgsl`.
const UNBOUNDED: f64 = 3e38;
const VALUES_PER_TASK: usize = 1 << 15;

/// One query that can be screened.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub floor: Floor,
    /// Its distances to the rows that are screened.
    range: Interval,
}

/// Some of a search's queries. They are counted from the first of these.
pub(super) struct Probes<'a, T> {
    search: &'a Search<'a, T>,
    pub key: Key,
    /// Which of the search's queries each is.
    pub queries: Vec<usize>,
    /// `None` for a query that cannot be screened.
    pub each: Vec<Option<Probe>>,
    /// For a threshold that is the same for all: the distance, with the key's sign, from which on no pair passes.
    edge: Option<f64>,
    values: Vec<T>,
    codes: Vec<i16>,
}

impl<'a, T: Element> Probes<'a, T> {
    pub fn new(search: &'a Search<'a, T>, queries: Vec<usize>, coarseness: f64) -> Self {
        let width = search.width();
        let coarseness = search.codes().map(|it| it.coarseness(width)).fold(coarseness, f64::max);
        let key_for = |descending| Key::new::<T>(search.metric, descending, width, coarseness);
        let largest = search.items.iter().map(|it| it.index.largest_norm).fold(0.0, f64::max);
        let norm = |query| {
            let is_fit =
                |&norm: &f64| key_for(false).exists_for(norm) && can_screen::<T>(norm, width);
            search.queries.norm(query).filter(is_fit)
        };
        let range = |norm| key_for(false).range(norm, largest);
        let key = key_for(match search.score {
            None => search.order.descending,
            Some(score) => (queries.iter())
                .find_map(|&query| Some(search.prefers_far(&score, query, range(norm(query)?))))
                .unwrap_or(false),
        });
        let per_task = VALUES_PER_TASK.div_ceil(width.max(1));
        let (mut each, mut values) =
            (vec![None; queries.len()], search.threads.filled(T::zero(), queries.len() * width));
        let mut slots =
            Vec::from_iter(each.iter_mut().zip(pieces(&mut values, queries.iter().map(|_| width))));
        search.threads.share_out(&mut slots, per_task, |first, own| {
            for ((probe, slots), &query) in own.iter_mut().zip(&queries[first..]) {
                **probe = norm(query).map(|it| Probe { floor: key.floor(it), range: range(it) });
                let Some(scale) = probe.map(|it| it.floor.divisor.recip()) else { continue };
                with_queries!(search.queries, index => {
                    for (slot, value) in slots.iter_mut().zip(index.vector(query)) {
                        *slot = T::rounded(value.widened() * scale);
                    }
                });
            }
        });
        let coded = values.chunks(width.max(1)).take_while(|_| search.coded != 0);
        let codes = coded.flat_map(codes::encode_query).collect();
        let edge = search.edge_of_threshold(&key, &each);
        Self { search, key, queries, each, edge, values, codes }
    }

    /// Divided, in the column's precision, end to end.
    pub fn values(&self, own: &Range<usize>) -> &[T] {
        &self.values[own.start * self.search.width()..own.end * self.search.width()]
    }

    /// Empty unless the search reads codes.
    pub fn codes(&self, own: &Range<usize>) -> &[i16] {
        let len = codes::row_bytes(self.search.width());
        self.codes.get(own.start * len..own.end * len).unwrap_or_default()
    }

    /// A pair's floor and ceiling on the scale of the limits: that of scores if there is one.
    #[inline]
    pub fn bounds(&self, own: usize, position: usize, floor: f64, norm: f64) -> Option<[f64; 2]> {
        let (search, probe) = (self.search, self.each[own].as_ref()?);
        let Some(score) = &search.score else {
            return Some([floor, probe.floor.ceiling(floor, norm)]);
        };
        if self.edge.is_some() {
            // Its reach has told all that bounds could.
            return Some([f64::NEG_INFINITY, f64::INFINITY]);
        }
        let distance = self.key.distances(probe.floor.key_bounds(floor, norm));
        let bounds =
            score.bounds(self.queries[own], Some(position), distance).map(|it| search.signed(it));
        Some(bounds.map_or([f64::NEG_INFINITY, f64::INFINITY], |it| [it.low, it.high]))
    }

    /// The floor above which no pair is within `limit`, or passes the search's cutoff.
    pub fn reach(&self, own: usize, limit: f64) -> f64 {
        let (search, query) = (self.search, self.queries[own]);
        let Some(Probe { floor, range }) = &self.each[own] else { return f64::NEG_INFINITY };
        if let Some(edge) = self.edge {
            return least(|reach| {
                self.key.signed(self.key.distances(floor.key_bounds(reach, 0.0))).low >= edge
            });
        }
        let bounds = |formula: &Formula<'_>, reach| {
            formula.bounds(query, None, self.key.beyond(floor, reach, *range))
        };
        let by_score = search.score.map_or(limit, |score| {
            least(|reach| bounds(&score, reach).is_some_and(|it| search.signed(it).low > limit))
        });
        search.cutoff.filter(|_| !search.is_threshold()).map_or(by_score, |cutoff| {
            least(|reach| bounds(&cutoff, reach).is_some_and(|it| it.low > 0.0)).min(by_score)
        })
    }

    /// The rows that `score.wgsl` lists. `limits` has each query's reach and its limit.
    pub fn terms(&self, own: &Range<usize>, limits: &[[f64; 2]]) -> Vec<[T; 4]> {
        let (search, most) = (self.search, T::max_value().widened());
        let floors = || self.each[own.clone()].iter().map(|probe| probe.map(|it| it.floor));
        // Rounding a limit moves it past no floor, because floors have this precision too.
        let first = floors().zip(limits).map(|(floor, [reach, _])| match floor {
            Some(Floor { gain, curve, slope, .. }) => [gain, curve, slope, reach.min(most)],
            None => [0.0, 0.0, 0.0, -most],
        });
        let mut rows =
            Vec::from_iter(first.chain(floors().map(|it| it.unwrap_or_default().wide_slack())));
        if let Some(score) = &search.score {
            let sign = if search.order.descending { -1.0 } else { 1.0 };
            rows.extend(
                limits.iter().map(|[_, limit]| [limit.min(UNBOUNDED), self.key.sign, sign, 0.0]),
            );
            for term in score.queries {
                rows.extend(self.queries[own.clone()].iter().map(|&query| {
                    let [low, high] =
                        Interval::point(term[query]).map_or([UNBOUNDED; 2], Interval::for_f32);
                    [low, high, 0.0, 0.0]
                }));
            }
        }
        rows.into_iter().map(|row| row.map(T::rounded)).collect()
    }
}

impl<T: Element> Search<'_, T> {
    /// Bounds on a score, with the sign that makes lower better.
    #[inline]
    fn signed(&self, score: Interval) -> Interval {
        if self.order.descending { score.negated() } else { score }
    }

    /// `None` unless the threshold is on the distance alone, and passes the pairs on one side of it.
    fn edge_of_threshold(&self, key: &Key, probes: &[Option<Probe>]) -> Option<f64> {
        let is_constant = |term: &Vec<f64>| term.iter().all(|&value| value == term[0]);
        let is_plain =
            |it: &Formula<'_>| it.score.is_monotonic() && it.queries.iter().all(is_constant);
        let cutoff = self.score.filter(|it| self.is_threshold() && is_plain(it))?;
        let ranges = probes.iter().flatten().map(|it| key.signed(it.range));
        let Interval { low, high } =
            ranges.max_by(|a, b| (a.high - a.low).total_cmp(&(b.high - b.low)))?;
        let beyond = |edge: f64| key.signed(Interval { low: edge.clamp(low, high), high });
        let edge =
            least(|edge| cutoff.bounds(0, None, beyond(edge)).is_some_and(|it| it.low > 0.0));
        edge.is_finite().then_some(edge)
    }

    /// Whether large distances seem to score better. A wrong guess only lets more pairs through.
    fn prefers_far(&self, score: &Formula<'_>, query: usize, range: Interval) -> bool {
        let at = |share: f64| {
            let distance = Interval::point(range.low + share * (range.high - range.low))?;
            Some(self.signed(score.bounds(query, None, distance)?).low)
        };
        at(0.999).zip(at(0.001)).is_some_and(|(far, near)| far < near)
    }
}

/// A number that `holds` for, and nearly the least if it holds for all above that. Or else infinity.
fn least(holds: impl Fn(f64) -> bool) -> f64 {
    let number =
        |bits: i64| f64::from(f32::from_bits(bits.unsigned_abs() as u32)).copysign(bits as f64);
    let mut high = i64::from((LARGEST as f32).to_bits());
    let mut low = -high;
    if !holds(number(high)) {
        return f64::INFINITY;
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        *(if holds(number(middle)) { &mut high } else { &mut low }) = middle;
    }
    number(high)
}
