//! Changes to a table's columns. Each rewrites only the chunks that it must.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, DataType, Schema, SchemaRef};

use crate::table::check_storable;
use crate::{
    Column, Constraint, Error, NewRows, Result, Segment, Store, Table, least_bytes, row_bytes,
};

/// New values are made a piece at a time, as they may be far wider than the old.
const PIECE_ROWS: usize = 2048;
const PIECE_BYTES: usize = 2 << 20;

impl Table {
    /// The next version, with `column` at `position`: in place of another, or after the last.
    /// `values` makes its values for a range of positions.
    pub fn with_column(
        &self,
        store: &Store,
        (position, column): (usize, Column),
        mut values: impl FnMut(Range<usize>) -> Result<ArrayRef, ArrowError>,
    ) -> Result<Self> {
        check_storable(&column)?;
        if store.is_in_memory() {
            store.permit(least_bytes(column.field.data_type()).saturating_mul(self.end()))?;
        }
        let (schema, mut segments) = (Arc::new(Schema::new([column.field.clone()])), Vec::new());
        for (segment, start) in self.segments().iter().zip(self.starts()) {
            let values =
                |rows: Range<usize>| Ok(vec![values(start + rows.start..start + rows.end)?]);
            segments.extend(with_columns(store, segment, &[position], &schema, values)?);
        }
        let mut columns = self.columns().to_vec();
        columns.splice(position..columns.len().min(position + 1), [column]);
        Ok(self.with_columns(columns, segments))
    }

    /// The next version, without the column at `position` and the constraints and indexes that read it. It is not the only column.
    pub fn without_column(&self, store: &Store, position: usize) -> Self {
        let narrower = |segment: &Arc<Segment>| {
            let mut chunks = segment.chunks().to_vec();
            chunks.remove(position);
            segment.with_chunks(store.next_id(), chunks)
        };
        let mut columns = self.columns().to_vec();
        columns.remove(position);
        let mut table = self.with_columns(columns, self.segments().iter().map(narrower).collect());
        let shifted = |it: &Constraint| Constraint {
            columns: it.columns.iter().map(|&at| at - usize::from(at > position)).collect(),
            ..it.clone()
        };
        let others = self.constraints.iter().filter(|it| !it.columns.contains(&position));
        table.constraints = others.map(shifted).collect();
        table.indexes =
            self.indexes.iter().filter(|it| it.definition.column != position).cloned().collect();
        for index in &mut table.indexes {
            index.definition.column -= usize::from(index.definition.column > position);
        }
        table
    }

    /// The next version, with another definition of the same type for the column at `position`.
    pub fn with_definition(&self, store: &Store, position: usize, column: Column) -> Result<Self> {
        let is_stricter =
            !column.field.is_nullable() && self.schema().field(position).is_nullable();
        let mut segments = Vec::new();
        for segment in self.segments() {
            if !is_stricter || segment.chunks()[position].values()?.logical_null_count() == 0 {
                segments.push(segment.clone());
            } else if segment.live_values(position)?.logical_null_count() > 0 {
                return Err(Error::HoldsNulls(column.field.name().clone()));
            } else if segment.live_rows() > 0 {
                // Arrow allows the column no NULL, even in a row that is deleted.
                segments.push(store.copy(segment)?);
            }
        }
        let mut columns = self.columns().to_vec();
        columns[position] = column;
        Ok(self.with_columns(columns, segments))
    }
}

pub(crate) fn piece_rows(schema: &Schema) -> usize {
    let width = least_bytes(&DataType::Struct(schema.fields().clone()));
    (PIECE_BYTES / width.max(1)).clamp(1, PIECE_ROWS)
}

/// `segment` with new values for `columns`, of which one may lie past its last.
///
/// If those are too large for one segment it is split, and only then are the others rewritten.
pub(crate) fn with_columns(
    store: &Store,
    segment: &Segment,
    columns: &[usize],
    schema: &SchemaRef,
    mut values: impl FnMut(Range<usize>) -> Result<Vec<ArrayRef>>,
) -> Result<Vec<Arc<Segment>>> {
    let mut fresh = NewRows::new(store, schema.clone());
    let piece_rows = piece_rows(schema);
    for start in (0..segment.rows()).step_by(piece_rows) {
        let piece = values(start..segment.rows().min(start + piece_rows))?;
        let piece = RecordBatch::try_new(schema.clone(), piece)?;
        store.permit(row_bytes(&piece))?;
        fresh.push(&piece)?;
    }
    let others: Vec<_> = (0..segment.chunks().len()).filter(|at| !columns.contains(at)).collect();
    let mut start = 0;
    let complete = |part: Arc<Segment>| {
        let kept = others.iter().map(|&column| &segment.chunks()[column]);
        let kept = if part.rows() == segment.rows() {
            kept.cloned().collect()
        } else {
            let slices = kept.map(|chunk| Ok(chunk.values()?.slice(start, part.rows())));
            store.chunks(&slices.collect::<Result<Vec<_>>>()?)?
        };
        let rows = start..start + part.rows();
        start = rows.end;
        let mut chunks: Vec<_> =
            others.iter().chain(columns).zip(kept.iter().chain(part.chunks())).collect();
        chunks.sort_by_key(|&(column, _)| column);
        let chunks = chunks.into_iter().map(|(_, chunk)| chunk.clone()).collect();
        let deleted = segment.deletions().into_iter().flat_map(|it| it.within(&rows));
        Ok(store.segment_of(part.rows(), chunks).without(deleted.collect()))
    };
    fresh.finish()?.into_iter().map(complete).collect()
}
