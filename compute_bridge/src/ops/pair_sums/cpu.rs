//! A tile of items is transposed, so that the lanes of a vector instruction are items. Each
//! distance then adds its terms in the order of `distance.rs`, and each step is one loop over the tile.

use std::ops::Range;

use rayon::prelude::*;

use super::{PairStep, PairSums};
use crate::backend::Throttle;
use crate::tensor::{
    Element, Function, LANES, Metric, Operand, Scalar, lane_sum, quick_exp, steps, vectorised,
};

/// So many items and queries have their sums in registers together.
const STRIP: usize = 16;
const QUERIES: usize = 4;
/// The values of a tile, which should fit the second-level cache.
const TILE_VALUES: usize = 1 << 15;
const MOST_TILE_ITEMS: usize = 512;
const TASK_QUERIES: usize = 128;
/// More items than this are halved, whatever the number of threads, so that the bits never vary.
const TASK_ITEMS: usize = 4096;

type Strip = [f64; STRIP];

pub(super) fn add_up<T: Element>(op: &PairSums<'_, T>, throttle: &Throttle<'_>, out: &mut [f64]) {
    let sums = op.formula.sums.len();
    out.par_chunks_mut(TASK_QUERIES * sums).enumerate().for_each(|(task, out)| {
        let queries = task * TASK_QUERIES..task * TASK_QUERIES + out.len() / sums;
        // The last query is repeated to fill the registers.
        let padded = queries.clone().chain(std::iter::repeat(queries.end - 1));
        let rows = padded.take(queries.len().next_multiple_of(QUERIES));
        let widened = rows.flat_map(|row| op.queries.vectors.row(row)).map(|it| it.widened());
        let widened = widened.collect();
        Task { op, throttle, queries, widened }.add_up(0..op.items.rows(), out);
        out.iter_mut().for_each(|sum| *sum = sum.canonical());
    });
}

struct Task<'a, T> {
    op: &'a PairSums<'a, T>,
    throttle: &'a Throttle<'a>,
    queries: Range<usize>,
    /// Their vectors, end to end.
    widened: Vec<f64>,
}

impl<T: Element> Task<'_, T> {
    fn add_up(&self, items: Range<usize>, out: &mut [f64]) {
        if items.len() > TASK_ITEMS {
            let (middle, mut others) = (items.start.midpoint(items.end), vec![0.0; out.len()]);
            rayon::join(
                || self.add_up(items.start..middle, out),
                || self.add_up(middle..items.end, &mut others),
            );
            return out.iter_mut().zip(others).for_each(|(sum, other)| *sum += other);
        }
        out.fill(0.0);
        let (formula, width) = (self.op.formula, self.op.width());
        let most = (TILE_VALUES / width).clamp(1, MOST_TILE_ITEMS).next_multiple_of(STRIP);
        let mut tile = vec![[0.0; STRIP]; most / STRIP * width];
        let mut raw = [(); QUERIES].map(|()| vec![[0.0; STRIP]; most / STRIP]);
        let mut values = vec![vec![0.0; most]; formula.steps.len()];
        for own in steps(items.len(), most) {
            let own = items.start + own.start..items.start + own.end;
            for (at, item) in own.clone().enumerate() {
                let strips =
                    tile[at / STRIP * width..].iter_mut().zip(self.op.items.vectors.row(item));
                strips.for_each(|(strip, value)| strip[at % STRIP] = value.widened());
            }
            let tile = &tile[..own.len().div_ceil(STRIP) * width];
            self.throttle.chunk(|| {
                let outs = out.chunks_mut(formula.sums.len());
                for (at, (query, out)) in self.queries.clone().zip(outs).enumerate() {
                    if at % QUERIES == 0 {
                        let vector = |next| &self.widened[(at + next) * width..][..width];
                        self.raw_sums(tile, std::array::from_fn(vector), &mut raw);
                    }
                    let raw = &raw[at % QUERIES].as_flattened()[..own.len()];
                    self.add_steps(query, &own, raw, &mut values, out);
                }
            });
        }
    }

    /// The sums that the distances of a few queries come from.
    fn raw_sums(
        &self,
        tile: &[Strip],
        queries: [&[f64]; QUERIES],
        out: &mut [Vec<Strip>; QUERIES],
    ) {
        let square = |value: f64| value * value;
        match self.op.formula.metric {
            Metric::L2 if self.op.formula.rounds_differences => {
                sum_strips(tile, queries, out, |x, y| square(T::rounded(x - y).widened()))
            }
            Metric::L2 => sum_strips(tile, queries, out, |x, y| square(x - y)),
            Metric::L1 => sum_strips(tile, queries, out, |x, y| (x - y).abs()),
            Metric::Cosine | Metric::InnerProduct => sum_strips(tile, queries, out, |x, y| x * y),
        }
    }

    /// Adds to `out` the pairs of one query with `items`.
    fn add_steps(
        &self,
        query: usize,
        items: &Range<usize>,
        raw: &[f64],
        values: &mut [Vec<f64>],
        out: &mut [f64],
    ) {
        let formula = self.op.formula;
        for (at, step) in formula.steps.iter().enumerate() {
            let (earlier, own) = values.split_at_mut(at);
            let (own, of) =
                (&mut own[0][..raw.len()], |at| self.operand(at, query, items, earlier));
            match *step {
                PairStep::Item(_) | PairStep::Query(_) => {}
                PairStep::Distance => self.distances(query, items, raw, own),
                PairStep::Call(Function::Exp, [x, _]) => each(of(x), own, quick_exp),
                PairStep::Call(function, [a, b]) => function.apply(of(a), of(b), own),
                PairStep::Rounded(x) => each(of(x), own, |x| f64::from(x as f32)),
            }
        }
        for (sum, &step) in out.iter_mut().zip(&formula.sums) {
            *sum += match self.operand(step, query, items, values) {
                Operand::All(value) => value * raw.len() as f64,
                Operand::Each(terms) => vectorised(
                    #[inline(always)]
                    || lane_sum::<STRIP, _, _, _>(terms, terms, |term, _| term),
                ),
            };
        }
    }

    fn operand<'v>(
        &'v self,
        step: usize,
        query: usize,
        items: &Range<usize>,
        values: &'v [Vec<f64>],
    ) -> Operand<'v, f64> {
        match self.op.formula.steps[step] {
            PairStep::Item(term) => Operand::Each(&self.op.items.term(term)[items.clone()]),
            PairStep::Query(term) => Operand::All(self.op.queries.term(term)[query]),
            _ => Operand::Each(&values[step][..items.len()]),
        }
    }

    fn distances(&self, query: usize, items: &Range<usize>, raw: &[f64], out: &mut [f64]) {
        match self.op.formula.metric {
            Metric::L2 => each(Operand::Each(raw), out, f64::sqrt),
            Metric::L1 | Metric::InnerProduct => each(Operand::Each(raw), out, f64::canonical),
            Metric::Cosine => {
                let [of_items, of_queries] =
                    [self.op.items, self.op.queries].map(|side| side.term(side.term_count()));
                let pairs = out.iter_mut().zip(raw).zip(&of_items[items.clone()]);
                vectorised(
                    #[inline(always)]
                    || {
                        for ((slot, product), square) in pairs {
                            let cosine = product / (square * of_queries[query]).sqrt();
                            *slot = (1.0 - cosine).clamp(0.0, 2.0);
                        }
                    },
                );
            }
        }
    }
}

fn each(x: Operand<'_, f64>, out: &mut [f64], function: impl Fn(f64) -> f64) {
    vectorised(
        #[inline(always)]
        || match x {
            Operand::All(x) => out.fill(function(x)),
            Operand::Each(x) => out.iter_mut().zip(x).for_each(|(slot, &x)| *slot = function(x)),
        },
    );
}

fn sum_strips(
    tile: &[Strip],
    queries: [&[f64]; QUERIES],
    out: &mut [Vec<Strip>; QUERIES],
    term: impl Fn(f64, f64) -> f64,
) {
    let (width, shared) = (queries[0].len(), queries[0].len() / LANES * LANES);
    vectorised(
        #[inline(always)]
        || {
            for (at, columns) in tile.chunks_exact(width).enumerate() {
                let mut totals = sum_columns(columns, queries, (shared..width, 1), &term);
                for lane in 0..LANES.min(shared) {
                    let sums = sum_columns(columns, queries, (lane..shared, LANES), &term);
                    for query in 0..QUERIES {
                        totals[query] =
                            std::array::from_fn(|it| totals[query][it] + sums[query][it]);
                    }
                }
                out.iter_mut().zip(totals).for_each(|(out, totals)| out[at] = totals);
            }
        },
    );
}

/// Over every `stride`th of some `columns`, in order.
#[inline(always)]
fn sum_columns(
    items: &[Strip],
    queries: [&[f64]; QUERIES],
    (columns, stride): (Range<usize>, usize),
    term: &impl Fn(f64, f64) -> f64,
) -> [Strip; QUERIES] {
    let (mut sums, mut column) = ([[0.0; STRIP]; QUERIES], columns.start);
    while column < columns.end {
        let items = items[column];
        for query in 0..QUERIES {
            let value = queries[query][column];
            for item in 0..STRIP {
                sums[query][item] += term(items[item], value);
            }
        }
        column += stride;
    }
    sums
}
