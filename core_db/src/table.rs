use std::sync::Arc;

use arrow_array::{ArrayRef, new_empty_array};
use arrow_schema::{Fields, Schema, SchemaRef};
use arrow_select::interleave::interleave;

use crate::disk::ipc;
use crate::{Column, Constraint, Error, Index, Result, Segment};

/// One version of a table.
///
/// A row's position counts through the segments, deleted rows included. Only compaction changes it.
#[derive(Debug, Clone)]
pub struct Table {
    columns: Arc<[Column]>,
    schema: SchemaRef,
    segments: Vec<Arc<Segment>>,
    /// Its keys and checks.
    pub constraints: Arc<[Constraint]>,
    /// Those that CREATE INDEX has made.
    pub indexes: Vec<Index>,
    /// Whether it belongs to one handle, and is never committed.
    pub is_temporary: bool,
}

impl Table {
    /// A table without rows. It needs at least one column.
    pub fn new(columns: Vec<Column>) -> Result<Self> {
        columns.iter().try_for_each(check_storable).map(|()| Self::of(columns, Vec::new()))
    }

    pub(crate) fn of(columns: Vec<Column>, segments: Vec<Arc<Segment>>) -> Self {
        let fields: Fields = columns.iter().map(|column| column.field.clone()).collect();
        let (schema, constraints) = (Arc::new(Schema::new(fields)), Arc::default());
        Self {
            columns: columns.into(),
            schema,
            segments,
            constraints,
            indexes: Vec::new(),
            is_temporary: false,
        }
    }

    /// The definitions of the columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The columns, as batches of its rows have them.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Its PRIMARY KEY and UNIQUE constraints.
    pub fn keys(&self) -> impl Iterator<Item = &Constraint> + Clone {
        self.constraints.iter().filter(|constraint| constraint.is_key())
    }

    /// The rows, in the order in which they were written.
    pub fn segments(&self) -> &[Arc<Segment>] {
        &self.segments
    }

    /// The position of each segment's first row, and then the position that a new row would get.
    pub fn starts(&self) -> Vec<usize> {
        let mut starts = vec![0];
        self.segments.iter().for_each(|it| starts.push(starts[starts.len() - 1] + it.rows()));
        starts
    }

    /// The position that a new row would get.
    pub fn end(&self) -> usize {
        self.segments.iter().map(|segment| segment.rows()).sum()
    }

    /// The number of rows that are not deleted.
    pub fn rows(&self) -> usize {
        self.segments.iter().map(|segment| segment.live_rows()).sum()
    }

    /// The size of all its chunks.
    pub fn bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.bytes()).sum()
    }

    /// The values of `column` at `positions`. Only the blocks that hold them are read.
    pub fn values_at(&self, column: usize, positions: &[usize]) -> Result<ArrayRef> {
        let (starts, mut sources) = (self.starts(), Vec::new());
        let (mut slots, mut picks) = (vec![None; self.segments.len()], Vec::new());
        for &position in positions {
            let segment = starts.partition_point(|&start| start <= position) - 1;
            let (chunk, row) =
                (&self.segments[segment].chunks()[column], position - starts[segment]);
            if chunk.is_unverified() {
                picks.push((sources.len(), 0));
                sources.push(chunk.rows(row..row + 1)?);
                continue;
            }
            let slot = *slots[segment].get_or_insert(sources.len());
            if slot == sources.len() {
                sources.push(chunk.values()?.clone());
            }
            picks.push((slot, row));
        }
        match picks.is_empty() {
            true => Ok(new_empty_array(self.schema.field(column).data_type())),
            false => Ok(interleave(&Vec::from_iter(sources.iter().map(AsRef::as_ref)), &picks)?),
        }
    }

    /// The next version, without any row. It reads none, so it also empties a damaged table.
    pub fn emptied(&self) -> Self {
        self.with_segments(Vec::new())
    }

    /// This definition, with other rows.
    pub(crate) fn with_segments(&self, segments: Vec<Arc<Segment>>) -> Self {
        let Self { columns, schema, constraints, is_temporary, .. } = self;
        let (columns, schema, constraints) = (columns.clone(), schema.clone(), constraints.clone());
        let indexes = self.indexes.iter().map(|index| index.within(&segments)).collect();
        Self { columns, schema, segments, constraints, indexes, is_temporary: *is_temporary }
    }

    /// These constraints and indexes, with other columns and rows.
    pub(crate) fn with_columns(&self, columns: Vec<Column>, segments: Vec<Arc<Segment>>) -> Self {
        let (constraints, is_temporary) = (self.constraints.clone(), self.is_temporary);
        let indexes = self.indexes.iter().map(|index| index.within(&segments)).collect();
        Self { constraints, indexes, is_temporary, ..Self::of(columns, segments) }
    }

    pub(crate) fn map_segments(
        &self,
        mut change: impl FnMut(&Arc<Segment>) -> Result<Arc<Segment>>,
    ) -> Result<Self> {
        let table =
            self.with_segments(self.segments.iter().map(&mut change).collect::<Result<_>>()?);
        let indexes =
            self.indexes.iter().map(|it| it.copied([&self.segments, &table.segments], &mut change));
        Ok(Self { indexes: indexes.collect::<Result<_>>()?, ..table })
    }
}

pub(crate) fn check_storable(column: &Column) -> Result<()> {
    match ipc::can_encode(&column.field) {
        true => Ok(()),
        false => Err(Error::UnstorableType(column.field.data_type().clone())),
    }
}
