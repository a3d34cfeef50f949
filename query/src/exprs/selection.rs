use std::ops::Range;

use compute_bridge::steps;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;

use crate::types::take;

/// Some rows of a batch, which stay where they are.
#[derive(Debug, Clone)]
pub(crate) struct RowSelection {
    pub batch: RecordBatch,
    /// `None` for all.
    pub rows: Option<UInt32Array>,
}

impl RowSelection {
    pub fn all(batch: RecordBatch) -> Self {
        Self { batch, rows: None }
    }

    pub fn len(&self) -> usize {
        self.rows.as_ref().map_or(self.batch.num_rows(), UInt32Array::len)
    }

    /// The row of the batch that is the `index`th of these.
    #[inline]
    pub fn row(&self, index: usize) -> usize {
        self.rows.as_ref().map_or(index, |rows| rows.value(index) as usize)
    }

    /// The selected rows at the positions `indices`.
    pub fn only(&self, indices: impl Iterator<Item = usize>) -> Self {
        let rows = UInt32Array::from(Vec::from_iter(indices.map(|index| self.row(index) as u32)));
        Self { batch: self.batch.clone(), rows: Some(rows) }
    }

    /// These rows in pieces of at most `most`, each with the row of this batch at which its own starts.
    pub fn pieces(&self, most: usize) -> impl Iterator<Item = (usize, Self)> {
        let first = |piece: &Range<usize>| if self.rows.is_none() { piece.start } else { 0 };
        steps(self.len(), most).map(move |piece| (first(&piece), self.slice(piece)))
    }

    /// The selected rows at a run of positions.
    pub fn slice(&self, run: Range<usize>) -> Self {
        match &self.rows {
            None => Self::all(self.batch.slice(run.start, run.len())),
            Some(rows) => {
                Self { batch: self.batch.clone(), rows: Some(rows.slice(run.start, run.len())) }
            }
        }
    }

    /// The values of one column in these rows.
    pub fn column(&self, position: usize) -> Result<ArrayRef> {
        let column = self.batch.column(position);
        self.rows.as_ref().map_or_else(|| Ok(column.clone()), |rows| take(column, rows))
    }

    /// `values`, which has one for each of these rows, as a column of the batch. Other rows get NULL.
    pub fn scatter(&self, values: ArrayRef) -> Result<ArrayRef> {
        let Some(rows) = &self.rows else { return Ok(values) };
        let mut sources = vec![None; self.batch.num_rows()];
        (0..).zip(rows.values()).for_each(|(index, &row)| sources[row as usize] = Some(index));
        take(&values, &UInt32Array::from(sources))
    }

    /// These rows as a batch of their own. Nothing is copied if they are all of the rows.
    pub fn gather(&self, schema: SchemaRef) -> Result<RecordBatch> {
        let columns = (0..self.batch.num_columns()).map(|position| self.column(position));
        let length = RecordBatchOptions::new().with_row_count(Some(self.len()));
        Ok(RecordBatch::try_new_with_options(schema, columns.collect::<Result<_>>()?, &length)?)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::AsArray;
    use datafusion::arrow::datatypes::UInt32Type;

    use super::*;

    fn tens() -> RowSelection {
        let tens: ArrayRef = std::sync::Arc::new(UInt32Array::from(vec![0, 10, 20, 30, 40]));
        RowSelection::all(RecordBatch::try_from_iter([("tens", tens)]).unwrap())
    }

    #[test]
    fn a_selection_of_a_selection_names_rows_of_the_batch() {
        let twice = tens().only([1, 2, 4].into_iter()).only([0, 2].into_iter());
        let scattered = twice.scatter(twice.column(0).unwrap()).unwrap();
        let values = Vec::from_iter(scattered.as_primitive::<UInt32Type>());
        assert_eq!(values, [None, Some(10), None, None, Some(40)]);
    }

    #[test]
    fn pieces_say_where_their_rows_lie() {
        let rows = |whole: RowSelection| {
            let own = |(start, it): (usize, RowSelection)| {
                (0..it.len()).map(move |at| start + it.row(at))
            };
            Vec::from_iter(whole.pieces(2).flat_map(own))
        };
        assert_eq!(rows(tens()), [0, 1, 2, 3, 4]);
        assert_eq!(rows(tens().only([0, 3, 4].into_iter())), [0, 3, 4]);
    }
}
