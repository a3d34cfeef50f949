//! An index of one column, as it is stored. The query layer decides what is in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use serde::{Deserialize, Serialize};

use crate::{Chunk, ChunkId, Name, Result, Segment, Snapshot, Store, Table};

/// What CREATE INDEX asked for, and how far the table has moved on since it was fitted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexDefinition {
    /// No other index in the table's schema has it.
    pub name: String,
    /// The position of its column.
    pub column: usize,
    /// Its kind and options.
    pub method: Method,
    /// The rows that the table had when the model was made.
    pub trained_rows: usize,
    /// The rows that were written or deleted since.
    pub changed_rows: usize,
}

/// A kind of index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are the options of CREATE INDEX")]
pub enum Method {
    Ivf { metric: String, lists: Option<usize> },
    Text { language: String },
}

/// Some arrays, which may differ in length. They are stored as a segment is.
pub type Part = Arc<Segment>;

/// Its parts describe chunks, which never change, so it cannot be stale. A chunk may have no parts yet.
#[derive(Debug, Clone)]
pub struct Index {
    /// What it is.
    pub definition: IndexDefinition,
    pub(crate) model: Option<Part>,
    pub(crate) parts: BTreeMap<ChunkId, Vec<Part>>,
}

impl Index {
    /// One without parts. All that it is given must be made with `model`.
    pub fn new(definition: IndexDefinition, model: Option<Part>) -> Self {
        Self { definition, model, parts: BTreeMap::new() }
    }

    /// What its parts share.
    pub fn model(&self) -> Option<&Part> {
        self.model.as_ref()
    }

    /// None if `chunk` is not indexed.
    pub fn parts_of(&self, chunk: &Chunk) -> &[Part] {
        self.parts.get(&chunk.id()).map_or(&[], Vec::as_slice)
    }

    /// Makes `parts` those of `chunk`.
    pub fn cover(&mut self, chunk: &Chunk, parts: Vec<Part>) {
        self.parts.insert(chunk.id(), parts);
    }

    /// The size of all that it stores.
    pub fn bytes(&self) -> usize {
        self.stored().map(|part| part.bytes()).sum()
    }

    pub(crate) fn stored(&self) -> impl Iterator<Item = &Part> {
        self.model.iter().chain(self.parts.values().flatten())
    }

    /// Without the parts of chunks that `segments` lack.
    pub(crate) fn within(&self, segments: &[Arc<Segment>]) -> Self {
        let chunks = segments.iter().filter_map(|it| it.chunks().get(self.definition.column));
        let parts = chunks.filter_map(|it| Some((it.id(), self.parts.get(&it.id())?.clone())));
        Self { parts: parts.collect(), ..Self::new(self.definition.clone(), self.model.clone()) }
    }

    /// For the copies `after` of the segments `before`. A copy that has dropped rows is not indexed.
    pub(crate) fn copied(
        &self,
        [before, after]: [&[Arc<Segment>]; 2],
        mut copy: impl FnMut(&Part) -> Result<Part>,
    ) -> Result<Self> {
        let mut index =
            Self::new(self.definition.clone(), self.model.as_ref().map(&mut copy).transpose()?);
        let column = self.definition.column;
        for (old, new) in before.iter().zip(after).filter(|(old, new)| old.rows() == new.rows()) {
            let parts = self.parts_of(&old.chunks()[column]).iter().map(&mut copy);
            index.cover(&new.chunks()[column], parts.collect::<Result<_>>()?);
        }
        Ok(index)
    }
}

impl Store {
    /// A part of an index that describes that many `rows`.
    pub fn part(&self, rows: usize, arrays: &[ArrayRef]) -> Result<Part> {
        Ok(self.segment_of(rows, self.chunks(arrays)?))
    }
}

impl Table {
    /// Its segments, and then the parts of its indexes.
    pub(crate) fn stored(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments().iter().chain(self.indexes.iter().flat_map(Index::stored))
    }
}

impl Snapshot {
    /// The table that has the index `name`.
    pub fn table_with_index(&self, name: &Name) -> Option<&Name> {
        let has_it =
            |table: &Table| table.indexes.iter().any(|it| it.definition.name == name.last());
        self.tables()
            .find(|(own, table)| own.parent() == name.parent() && has_it(table))
            .map(|(own, _)| own)
    }
}
