//! Columns of vectors as the rows of one matrix,.

use std::ops::Range;

use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::Tensors;
use super::tensor::Real;

/// Vectors of one length, end to end.
pub(crate) struct Packed<T: Real> {
    pub values: ScalarBuffer<T>,
    pub rows: usize,
    /// The rows whose values mean nothing: they are NULL, have a NULL element, or are misfits.
    pub nulls: Vec<usize>,
    /// The rows of another length, and that length.
    pub misfits: Vec<(usize, usize)>,
}

impl<T: Real> Tensors<T> {
    /// Cuts the rows wherever the length changes. A NULL suits any length.
    pub fn runs_of_one_length(&self) -> Vec<(Range<usize>, usize)> {
        let mut runs = vec![(0..self.len(), None)];
        for (row, len) in (0..self.len()).filter_map(|row| Some((row, self.if_sound(row)?.len()))) {
            if let Some((rows, known)) = runs.last_mut()
                && *known.get_or_insert(len) != len
            {
                rows.end = row;
                runs.push((row..self.len(), Some(len)));
            }
        }
        runs.into_iter().map(|(rows, len)| (rows, len.unwrap_or(0))).collect()
    }

    /// The values are shared if every vector already lies in its place. A copy is added to `memory`.
    pub fn packed(&self, width: usize, memory: &MemoryReservation) -> Result<Packed<T>> {
        let mut packed = Packed {
            values: self.values.clone(),
            rows: self.len(),
            nulls: Vec::new(),
            misfits: Vec::new(),
        };
        let mut is_in_place = Some(self.values.len()) == self.len().checked_mul(width);
        if is_in_place && self.dense().is_some() {
            return Ok(packed);
        }
        for row in 0..self.len() {
            match self.if_sound(row) {
                Some(vector) if vector.len() == width => {
                    is_in_place =
                        is_in_place && vector.as_ptr() == self.values[row * width..].as_ptr()
                }
                other => {
                    packed.nulls.push(row);
                    packed.misfits.extend(other.map(|vector| (row, vector.len())));
                }
            }
        }
        if !is_in_place {
            memory.try_grow(self.len().saturating_mul(width).saturating_mul(size_of::<T>()))?;
            let mut values = vec![T::zero(); self.len() * width];
            for (row, slot) in values.chunks_mut(width.max(1)).enumerate() {
                self.if_sound(row)
                    .filter(|vector| vector.len() == width)
                    .inspect(|vector| slot.copy_from_slice(vector));
            }
            packed.values = values.into();
        }
        Ok(packed)
    }
}
