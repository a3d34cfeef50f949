//! Chooses the next two relations to multiply, and the kernel: greedy variable elimination.
//!
//! Any step is one matrix product. The variables that both relations have are its inner axis. Those
//! of them that are still needed afterwards are also part of its rows.

use std::sync::Arc;

use super::Variable;
use super::operand::Layout;
use super::relation::Relation;

/// Rough nanoseconds, on several cores. They only rank the steps, so the same tables always get the
/// same order of summation; the bridge measures where to run the winner.
const PER_DENSE_CELL: f64 = 2.0;
const PER_SPARSE_ENTRY: f64 = 6.0;
const PER_GEMM_TERM: f64 = 0.01;
const PER_SPMM_TERM: f64 = 0.06;
const PER_SPGEMM_TERM: f64 = 0.25;
/// A matrix with more cells than this for each entry is never stored whole.
const MOST_CELLS_PER_ENTRY: f64 = 16.0;

pub(super) struct Step {
    /// The left relation and the right one.
    pub relations: [usize; 2],
    pub layouts: [Layout; 2],
    /// Whether the result is a grid, and not a list of the cells that are present.
    pub is_dense: bool,
    time: f64,
}

pub(super) struct Planner<'a> {
    pub relations: &'a [Arc<Relation>],
    pub outputs: &'a [Variable],
    /// The number of codes of each variable.
    pub domains: &'a [usize],
    /// How many cells the dense matrices of one step may have in all.
    pub most_cells: usize,
}

impl Planner<'_> {
    /// `None` if only one relation is left.
    pub fn cheapest(&self) -> Option<Step> {
        let count = self.relations.len();
        let pairs = (0..count).flat_map(|a| (0..count).map(move |b| [a, b]));
        let steps = pairs.filter(|[a, b]| a != b).flat_map(|pair| self.steps(pair));
        steps.min_by(|a, b| a.time.total_cmp(&b.time))
    }

    /// The ways to multiply two relations. One is always sparse throughout.
    fn steps(&self, pair: [usize; 2]) -> Vec<Step> {
        let sides = pair.map(|at| &*self.relations[at]);
        let has = |relation: &Relation, variable| relation.variables().any(|own| own == variable);
        let is_needed = |variable| {
            let mut others = self.relations.iter().enumerate().filter(|(at, _)| !pair.contains(at));
            self.outputs.contains(&variable) || others.any(|(_, other)| has(other, variable))
        };
        let rows = Vec::from_iter(sides[0].variables().filter(|&it| is_needed(it)));
        let (inner, columns): (Vec<_>, Vec<_>) =
            sides[1].variables().partition(|&it| has(sides[0], it));

        let entries = sides.map(|side| side.len() as f64);
        // Several variables get positions only for the combinations that occur.
        let len = |variables: &[Variable], most: f64| match variables {
            [only] => self.domains[*only] as f64,
            _ => variables.iter().map(|&it| self.domains[it] as f64).product::<f64>().min(most),
        };
        let (m, n) = (len(&rows, entries[0]), len(&columns, entries[1]));
        let k = len(&inner, entries[0] + entries[1]);
        let terms = entries[0] * entries[1] / k.max(1.0);
        let variables = [[rows, inner.clone()], [inner, columns]];

        // Whether the left operand, the right one and the result are dense, and the time of the arithmetic.
        let kernels = [
            ([true, true, true], m * k * n * PER_GEMM_TERM),
            ([false, true, true], entries[0] * n * PER_SPMM_TERM),
            ([false, false, true], terms * PER_SPGEMM_TERM),
            ([false, false, false], 2.0 * terms * PER_SPGEMM_TERM),
        ];
        let sizes = [(m * k, entries[0]), (k * n, entries[1]), (m * n, terms.min(m * n))];
        let step = |(are_dense, mut time): ([bool; 3], f64)| {
            let mut dense_cells = 0.0;
            for (at, (cells, entries)) in sizes.into_iter().enumerate() {
                if !are_dense[at] {
                    time += entries * PER_SPARSE_ENTRY;
                } else if cells > entries * MOST_CELLS_PER_ENTRY {
                    return None;
                } else if !sides.get(at).is_some_and(|side| side.is_matrix_of(&variables[at])) {
                    time += cells * PER_DENSE_CELL;
                    dense_cells += cells;
                }
            }
            let layouts = [0, 1]
                .map(|at| Layout { variables: variables[at].clone(), is_dense: are_dense[at] });
            let step = Step { relations: pair, layouts, is_dense: are_dense[2], time };
            (dense_cells <= self.most_cells as f64).then_some(step)
        };
        kernels.into_iter().filter_map(step).collect()
    }
}
