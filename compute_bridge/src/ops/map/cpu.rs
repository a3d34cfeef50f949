//! A fused stage on one core. Each term is a vectorised loop over a few rows, which stay in the cache.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::{Formula, Map, NO_COSINE, Source, Term, TermKind, matrices};
use crate::tensor::{Element, Matrix, Operand, steps, vectorised, with_matrix};

/// A few terms of this many values fit the first-level cache together.
const TILE_VALUES: usize = 2048;
/// How many rows ahead a gather fetches, and how much of each.
const PREFETCH_DISTANCE: usize = 8;
const PREFETCH_BYTES: usize = 512;

/// Idle buffers, as words so that they are aligned for either precision.
#[derive(Default)]
pub(crate) struct Scratch(Vec<Vec<u64>>);

/// The values of a term for some rows, end to end.
enum Values<'a, T> {
    Borrowed(&'a [T]),
    Owned(Vec<u64>, usize),
    All(T),
}

impl<T: Element> Values<'_, T> {
    fn operand(&self) -> Operand<'_, T> {
        match self {
            Self::All(value) => Operand::All(*value),
            _ => Operand::Each(self.slice()),
        }
    }

    fn slice(&self) -> &[T] {
        match self {
            Self::Borrowed(values) => values,
            Self::Owned(words, len) => &bytemuck::cast_slice(words)[..*len],
            Self::All(value) => std::slice::from_ref(value),
        }
    }
}

impl Scratch {
    fn filled<'a, T: Element>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut Self, &mut [T]),
    ) -> Values<'a, T> {
        let mut words = self.0.pop().unwrap_or_default();
        words.resize(words.len().max((len * size_of::<T>()).div_ceil(size_of::<u64>())), 0);
        fill(self, &mut cast_slice_mut(&mut words)[..len]);
        Values::Owned(words, len)
    }

    fn recycle<T>(&mut self, values: Values<'_, T>) {
        if let Values::Owned(words, _) = values {
            self.0.push(words);
        }
    }
}

impl<'a, T: Element> Map<'a, T> {
    /// For a stage whose aligned operands are each in one piece.
    pub fn compute_alone(&self, scratch: &mut Scratch, out: &mut [u32]) {
        let (width, words) = (self.width(), self.words_per_row());
        for rows in steps(self.rows, TILE_VALUES.div_ceil(width)) {
            let out = &mut out[rows.start * words..rows.end * words];
            match self.formula {
                Formula::Each(term) => self.fill(term, &rows, scratch, cast_slice_mut(out)),
                Formula::Row(function, term) => {
                    let values = self.values(term, &rows, scratch);
                    let results =
                        values.slice().chunks_exact(width).map(|row| function.reduce(row));
                    if function.is_position() {
                        out.iter_mut().zip(results).for_each(|(slot, it)| *slot = it as u32);
                    } else {
                        cast_slice_mut(out)
                            .iter_mut()
                            .zip(results)
                            .for_each(|(slot, it)| *slot = T::rounded(it));
                    }
                    scratch.recycle(values);
                }
                Formula::Solve(terms) => {
                    let [a, b] = terms.each_ref().map(|term| self.values(term, &rows, scratch));
                    matrices::solve([a.slice(), b.slice()], rows.len(), cast_slice_mut(out));
                    [a, b].into_iter().for_each(|values| scratch.recycle(values));
                }
                Formula::Distance(metric, terms) => {
                    let [a, b] = terms.each_ref().map(|term| self.values(term, &rows, scratch));
                    let pairs = a.slice().chunks_exact(width).zip(b.slice().chunks_exact(width));
                    for (slot, (a, b)) in cast_slice_mut::<_, f64>(out).iter_mut().zip(pairs) {
                        *slot = metric.between(a, b).unwrap_or(NO_COSINE);
                    }
                    [a, b].into_iter().for_each(|values| scratch.recycle(values));
                }
            }
        }
    }

    fn values(&self, term: &Term, rows: &Range<usize>, scratch: &mut Scratch) -> Values<'a, T> {
        if let TermKind::Load(number) = term.kind
            && self.sources[number].is_aligned()
            && let Some(matrix) = T::matrix_of(self.sources[number].matrix)
        {
            return Values::Borrowed(matrix.band(rows).values);
        }
        scratch.filled(rows.len() * term.width, |scratch, out| self.fill(term, rows, scratch, out))
    }

    /// The values of `term`, repeated along each row if it is not `width` wide.
    fn broadcast(
        &self,
        term: &Term,
        width: usize,
        rows: &Range<usize>,
        scratch: &mut Scratch,
    ) -> Values<'a, T> {
        if let (TermKind::Load(number), 1) = (&term.kind, term.width)
            && let Source { matrix, index: None } = self.sources[*number]
            && matrix.rows() == 1
        {
            return Values::All(with_matrix!(matrix, it => T::rounded(it.row(0)[0].widened())));
        }
        let values = self.values(term, rows, scratch);
        if term.width == width {
            return values;
        }
        let repeated = scratch.filled(rows.len() * width, |_, out: &mut [T]| {
            out.chunks_exact_mut(width)
                .zip(values.slice())
                .for_each(|(row, &value)| row.fill(value));
        });
        scratch.recycle(values);
        repeated
    }

    fn fill(&self, term: &Term, rows: &Range<usize>, scratch: &mut Scratch, out: &mut [T]) {
        let mut copy = |part: &Term, from: usize, to: usize| {
            let (values, len) = (self.values(part, rows, scratch), part.width.min(term.width));
            for (out, row) in
                out.chunks_exact_mut(term.width).zip(values.slice().chunks_exact(part.width))
            {
                out[to..][..len].copy_from_slice(&row[from..][..len]);
            }
            scratch.recycle(values);
        };
        match &term.kind {
            TermKind::Slice(whole, start) => copy(whole, *start, 0),
            TermKind::Concat(parts) => {
                copy(&parts[0], 0, 0);
                copy(&parts[1], 0, parts[0].width);
            }
            TermKind::Matmul(parts, sizes) => {
                let [a, b] = parts.each_ref().map(|part| self.values(part, rows, scratch));
                matrices::multiply([a.slice(), b.slice()], *sizes, out);
                [a, b].into_iter().for_each(|values| scratch.recycle(values));
            }
            TermKind::Transpose(whole, height) => {
                let values = self.values(whole, rows, scratch);
                matrices::transpose(values.slice(), [*height, term.width / height], out);
                scratch.recycle(values);
            }
            TermKind::Load(number) => {
                let Source { matrix, index } = self.sources[*number];
                with_matrix!(matrix, it => load(&it, index.map(|(index, _)| index), rows, out));
            }
            TermKind::Apply(function, parts) => {
                let a = self.broadcast(&parts[0], term.width, rows, scratch);
                let b = parts.get(1).map(|part| self.broadcast(part, term.width, rows, scratch));
                function.apply(a.operand(), b.as_ref().unwrap_or(&a).operand(), out);
                b.into_iter().chain([a]).for_each(|values| scratch.recycle(values));
            }
        }
    }
}

fn load<S: Element, T: Element>(
    matrix: &Matrix<'_, S>,
    index: Option<&[u32]>,
    rows: &Range<usize>,
    out: &mut [T],
) {
    let prefetched = matrix.columns.min(PREFETCH_BYTES / size_of::<S>());
    vectorised(
        #[inline(always)]
        || {
            for (row, out) in rows.clone().zip(out.chunks_exact_mut(matrix.columns)) {
                if let Some(&ahead) = index.and_then(|index| index.get(row + PREFETCH_DISTANCE)) {
                    platform::prefetch(&matrix.row(ahead as usize)[..prefetched]);
                }
                let row = index.map_or(row.min(matrix.rows - 1), |index| index[row] as usize);
                for (slot, value) in out.iter_mut().zip(matrix.row(row)) {
                    *slot = T::rounded(value.widened());
                }
            }
        },
    );
}
