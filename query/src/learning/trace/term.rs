//! A column of numbers, vectors or matrices on a tape, with its NULLs.

use std::rc::Rc;

use compute_bridge::{Constant, FloatType, Function, Tape, Var};
use datafusion::arrow::array::{Array, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::{DataFusionError, Result};

use super::Tracer;
use crate::learning::operand::Operand;
use crate::types::OrFail;
use crate::types::tensor::Shape;

#[derive(Clone)]
pub(super) struct Term<'t> {
    /// A matrix is one long row. Where all rows are the same, there may be just one.
    pub values: Var<'t>,
    pub shape: Shape,
    /// 1 for a row that is not NULL, and otherwise 0. A NULL has any values.
    pub valid: Option<Var<'t>>,
    /// What its values were gathered from, and by which rows. A product then need not copy a matrix for each row.
    pub source: Option<(Var<'t>, Rc<[u32]>)>,
}

/// Why no derivative reaches a parameter.
#[derive(Debug, Clone)]
pub(super) struct Blame {
    pub parameter: usize,
    pub cause: String,
}

pub(super) enum Halt {
    /// It is an error only if the value goes into the loss. One that only chooses rows needs none.
    NoDerivative(Blame),
    Failed(DataFusionError),
}

impl<E: Into<DataFusionError>> From<E> for Halt {
    fn from(cause: E) -> Self {
        Self::Failed(cause.into())
    }
}

/// `None` for a form that no rule covers.
pub(super) type Derived<'t> = Result<Option<Term<'t>>, Halt>;

/// 1 where all `masks` are.
pub(super) fn all_of<'t>(masks: impl IntoIterator<Item = Option<Var<'t>>>) -> Option<Var<'t>> {
    masks.into_iter().flatten().reduce(|a, b| a * b)
}

pub(super) fn not(mask: Var<'_>) -> Var<'_> {
    mask.number(1.0) - mask
}

pub(super) fn is_positive(values: Var<'_>) -> Var<'_> {
    values.number(0.0).apply(Function::Less, values)
}

pub(super) fn mask<'t>(tape: &'t Tape, is_set: &BooleanBuffer) -> Var<'t> {
    tape.constant(&Constant::new(is_set.iter().map(f32::from).collect(), None))
}

impl<'t> Term<'t> {
    pub fn new(values: Var<'t>, shape: Shape) -> Self {
        Self { values, shape, valid: None, source: None }
    }

    /// `operand`, whose `values` are on the tape.
    pub fn of(tape: &'t Tape, values: Var<'t>, operand: &Operand) -> Self {
        let valid = operand.nulls.as_ref().map(|nulls| mask(tape, nulls.inner()));
        Self { valid, ..Self::new(values, operand.shape) }
    }

    /// Other values, with the same NULLs.
    pub fn with(&self, values: Var<'t>, shape: Shape) -> Self {
        Self { valid: self.valid, ..Self::new(values, shape) }
    }

    /// It is also NULL where `mask` is 0.
    pub fn only(self, mask: Option<Var<'t>>) -> Self {
        Self { valid: all_of([self.valid, mask]), ..self }
    }

    pub fn cast(self, float: FloatType) -> Self {
        let source = self.source.map(|(whole, rows)| (whole.cast(float), rows));
        Self { values: self.values.cast(float), source, ..self }
    }

    /// Its values, with zeros for NULL.
    pub fn or_zeros(&self) -> Var<'t> {
        self.valid.map_or(self.values, |valid| self.values.masked(valid))
    }
}

impl<'t> Tracer<'_, '_, 't> {
    /// `rows` of `values`. If they are all one row, that stands for all.
    pub(super) fn take(&self, values: Var<'t>, rows: &[u32]) -> Result<Var<'t>> {
        let source_rows = values.shape().rows;
        let rows = if rows.iter().all(|&row| row == rows[0]) { &rows[..1] } else { rows };
        Ok(match source_rows {
            1 => values,
            _ => values.gather(self.tape.index(rows.to_vec(), source_rows).or_fail()?),
        })
    }

    /// The rows of `term` that `references` name. There is at least one.
    pub(super) fn follow(&self, term: &Term<'t>, references: &UInt64Array) -> Result<Term<'t>> {
        let any = references.iter().flatten().next().unwrap_or(0);
        let rows: Rc<[u32]> = match references.null_count() {
            0 => references.values().iter().map(|&row| row as u32).collect(),
            _ => references.iter().map(|row| row.unwrap_or(any) as u32).collect(),
        };
        let found = references
            .nulls()
            .filter(|it| it.null_count() > 0)
            .map(|it| mask(self.tape, it.inner()));
        let valid = all_of([term.valid.map(|valid| self.take(valid, &rows)).transpose()?, found]);
        let values = self.take(term.values, &rows)?;
        let source = matches!(term.shape, Shape::Matrix(..)).then_some((term.values, rows));
        Ok(Term { values, shape: term.shape, valid, source })
    }

    /// The present values of `values`, for this many `rows`.
    pub(super) fn compute(&self, values: Var<'t>, rows: usize) -> Result<std::sync::Arc<Constant>> {
        self.has_read_trained.update(|before| before || values.parameter().is_some());
        let own = values.shape();
        self.memory.try_grow(rows.saturating_mul(own.width).saturating_mul(size_of::<f64>()))?;
        Ok(self
            .descent
            .borrow_mut()
            .evaluate(self.tape, &[values.spread(rows)])
            .or_fail()?
            .0
            .swap_remove(0))
    }

    pub(super) fn is_true(&self, mask: Var<'t>, rows: usize) -> Result<BooleanBuffer> {
        let mask = self.compute(mask.cast(FloatType::F32), rows)?;
        Ok(bytemuck::cast_slice::<_, f32>(mask.bytes()).iter().map(|&it| it != 0.0).collect())
    }
}
