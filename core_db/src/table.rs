use std::sync::Arc;

use arrow_schema::{FieldRef, Fields, Schema, SchemaRef};

use crate::compaction::compact;
use crate::disk::ipc;
use crate::{Error, NewRows, Result, Segment, Store};

/// The definition of a column.
#[derive(Debug, Clone)]
pub struct Column {
    /// Its name and type, and whether it takes NULLs.
    pub field: FieldRef,
    /// The SQL expression for rows that give it no value.
    pub default: Option<String>,
    /// The `n` of `VARCHAR(n)`.
    pub most_characters: Option<u64>,
}

/// One version of a table.
#[derive(Debug, Clone)]
pub struct Table {
    columns: Arc<[Column]>,
    schema: SchemaRef,
    segments: Vec<Arc<Segment>>,
}

impl Table {
    /// A table without rows. It needs at least one column.
    pub fn new(columns: Vec<Column>) -> Result<Self> {
        match columns.iter().find(|column| !ipc::can_encode(&column.field)) {
            Some(column) => Err(Error::UnstorableType(column.field.data_type().clone())),
            None => Ok(Self::from_parts(columns, Vec::new())),
        }
    }

    pub(crate) fn from_parts(columns: Vec<Column>, segments: Vec<Arc<Segment>>) -> Self {
        let fields: Fields = columns.iter().map(|column| column.field.clone()).collect();
        Self { columns: columns.into(), schema: Arc::new(Schema::new(fields)), segments }
    }

    /// The definitions of the columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The columns, as batches of its rows have them.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows, in the order in which they were written.
    pub fn segments(&self) -> &[Arc<Segment>] {
        &self.segments
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.segments.iter().map(|segment| segment.rows()).sum()
    }

    /// The size of all its values.
    pub fn bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.bytes()).sum()
    }

    /// The next version, with `rows` at the end.
    pub fn with_rows(&self, store: &Store, rows: NewRows) -> Result<Self> {
        self.compacted(store, &[self.segments.clone(), rows.finish()?].concat())
    }

    /// These columns, with other rows.
    pub(crate) fn with_segments(&self, segments: Vec<Arc<Segment>>) -> Self {
        Self { columns: self.columns.clone(), schema: self.schema.clone(), segments }
    }

    pub(crate) fn compacted(&self, store: &Store, segments: &[Arc<Segment>]) -> Result<Self> {
        Ok(self.with_segments(compact(store, &self.schema, segments)?))
    }

    pub(crate) fn map_segments(
        &self,
        change: impl FnMut(&Arc<Segment>) -> Result<Arc<Segment>>,
    ) -> Result<Self> {
        Ok(self.with_segments(self.segments.iter().map(change).collect::<Result<_>>()?))
    }
}
