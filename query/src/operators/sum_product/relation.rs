//! A table or a partial result, as weights at the codes of some variables.

use std::ops::Range;
use std::sync::Arc;

use compute_bridge::graph::{Codes, Keys};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::common::{Result, internal_datafusion_err};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Variable;
use super::operand::{Layout, Operand};
use crate::exprs::CHUNK_ROWS;
use crate::types::OrFail;

pub(super) type Indices = ScalarBuffer<u32>;
type KeptOperand = (Layout, Arc<Operand>);

/// The measure that counts joined rows. A cell in which it is 0 is absent.
pub(super) const ROWS: usize = 0;

/// One measure of each cell. It is always finite, so the zero of an absent cell cancels it.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Weights {
    Uniform(f64),
    Each(ScalarBuffer<f64>),
}

impl Weights {
    pub const ONES: Self = Self::Uniform(1.0);

    /// Ones are not stored, which spares the products of tables that are full or have no values.
    pub fn new(values: Vec<f64>) -> Self {
        if values.iter().all(|&value| value == 1.0) {
            Self::ONES
        } else {
            Self::Each(values.into())
        }
    }

    #[inline]
    pub fn at(&self, cell: usize) -> f64 {
        match self {
            Self::Uniform(value) => *value,
            Self::Each(values) => values[cell],
        }
    }

    pub fn to_buffer(&self, len: usize) -> ScalarBuffer<f64> {
        match self {
            Self::Uniform(value) => vec![*value; len].into(),
            Self::Each(values) => values.clone(),
        }
    }
}

/// The rows or the columns of a matrix.
#[derive(Clone)]
pub(super) struct Axis {
    pub len: usize,
    /// For each variable, its code at each position.
    pub codes: Vec<(Variable, Indices)>,
    /// Whether it is the same for all relations: each code of one variable, or the one position of none.
    pub is_domain: bool,
}

impl Axis {
    pub const UNIT: Self = Self { len: 1, codes: Vec::new(), is_domain: true };

    pub fn variables(&self) -> impl Iterator<Item = Variable> {
        self.codes.iter().map(|(variable, _)| *variable)
    }

    pub fn codes_of(&self, variable: Variable) -> Option<&Indices> {
        self.codes.iter().find(|(own, _)| *own == variable).map(|(_, codes)| codes)
    }

    /// An axis for the codes that `lists` have in `variables`, and the position on it of each of
    /// their cells, list after list. Runs on the current rayon pool.
    pub fn number(
        variables: &[Variable],
        lists: &[&Self],
        domains: &[usize],
    ) -> Result<(Self, Indices)> {
        let joined = |&variable: &Variable| {
            let parts: Option<Vec<_>> = lists.iter().map(|list| list.codes_of(variable)).collect();
            let parts = parts.ok_or_else(|| internal_datafusion_err!("a variable is missing"))?;
            Ok(match parts[..] {
                [only] => (variable, only.clone()),
                _ => (variable, Vec::from_iter(parts.iter().map(|it| &it[..])).concat().into()),
            })
        };
        let len = lists.iter().map(|list| list.len).sum();
        let codes: Vec<(Variable, Indices)> =
            variables.iter().map(joined).collect::<Result<_>>()?;
        let Some(((first, positions), others)) = codes.split_first() else {
            return Ok((Self::UNIT, vec![0; len].into()));
        };
        let (mut positions, mut first_rows) = (positions.clone(), Vec::new());
        if others.is_empty() {
            let (len, every_code) = (domains[*first], (0..domains[*first] as u32).collect());
            return Ok((
                Self { len, codes: vec![(*first, every_code)], is_domain: true },
                positions,
            ));
        }
        for (variable, codes) in others {
            let pair = |cell: usize| {
                let before = u64::from(positions[cell]) * domains[*variable] as u64;
                Some((before + u64::from(codes[cell])).cast_signed())
            };
            let numbered = Codes::new(Keys { len, at: pair }).or_fail()?;
            (positions, first_rows) = (numbered.of_row.into(), numbered.first_rows);
        }
        Ok((Self { len, codes, is_domain: false }.gather(&first_rows), positions))
    }

    fn gather(&self, positions: &[u32]) -> Self {
        let gather = |(variable, codes): &(Variable, Indices)| {
            let own = positions.par_iter().with_min_len(CHUNK_ROWS).map(|&at| codes[at as usize]);
            (*variable, own.collect::<Vec<_>>().into())
        };
        Self {
            len: positions.len(),
            codes: self.codes.iter().map(gather).collect(),
            is_domain: false,
        }
    }
}

/// A row-major grid of cells. A list of cells, in which equal ones add up, is a grid of one column.
pub(super) struct Relation {
    pub axes: [Axis; 2],
    /// For each measure.
    pub weights: Vec<Weights>,
    /// For a table, the matrices that have been made of it.
    pub operands: Option<Mutex<Vec<KeptOperand>>>,
}

impl Relation {
    pub fn grid(axes: [Axis; 2], weights: Vec<Weights>) -> Self {
        Self { axes, weights, operands: None }
    }

    /// The list of the `cells` of a grid with `axes`. Runs on the current rayon pool.
    pub fn list(axes: &[Axis; 2], cells: &[Vec<u32>; 2], weights: Vec<Weights>) -> Self {
        let [mut rows, columns] = [0, 1].map(|side| axes[side].gather(&cells[side]));
        rows.codes.extend(columns.codes);
        Self::grid([rows, Axis::UNIT], weights)
    }

    /// The number of cells, absent ones included.
    pub fn len(&self) -> usize {
        self.axes[0].len * self.axes[1].len
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable> {
        self.axes.iter().flat_map(Axis::variables)
    }

    /// Whether it is, as it stands, the dense matrix of these variables.
    pub fn is_matrix_of(&self, variables: &[Vec<Variable>; 2]) -> bool {
        let fits = |(axis, wanted): (&Axis, &Vec<Variable>)| {
            axis.is_domain && axis.variables().eq(wanted.iter().copied())
        };
        self.axes.iter().zip(variables).all(fits)
    }

    /// The rows and the columns of those among `cells` that are present.
    pub fn present(&self, cells: Range<usize>) -> [Vec<u32>; 2] {
        let (width, counts) = (self.axes[1].len.max(1), &self.weights[ROWS]);
        let [mut rows, mut columns] = [(); 2].map(|()| Vec::with_capacity(cells.len()));
        for row in cells.start / width..cells.end.div_ceil(width) {
            let first = row * width;
            let own = cells.start.max(first)..cells.end.min(first + width);
            columns.extend(own.filter(|&it| counts.at(it) > 0.0).map(|it| (it - first) as u32));
            rows.resize(columns.len(), row as u32);
        }
        [rows, columns]
    }

    /// Its present cells as a list. Runs on the current rayon pool.
    pub fn listed(&self) -> Self {
        if self.axes[1].codes.is_empty() && self.weights[ROWS] == Weights::ONES {
            return Self::grid(self.axes.clone(), self.weights.clone());
        }
        let (cells, width) = (self.present(0..self.len()), self.axes[1].len);
        let gather = |weights: &Weights| match weights {
            Weights::Uniform(_) => weights.clone(),
            Weights::Each(values) => {
                let cells = cells[0].par_iter().zip(&cells[1]).with_min_len(CHUNK_ROWS);
                let own =
                    cells.map(|(&row, &column)| values[row as usize * width + column as usize]);
                Weights::new(own.collect())
            }
        };
        Self::list(&self.axes, &cells, self.weights.iter().map(gather).collect())
    }
}
