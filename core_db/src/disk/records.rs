//! What has changed between two snapshots, as numbered JSON records. A catalog is the change from nothing.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::{Extent, ipc};
use crate::chunk::Place;
use crate::{
    Column, Constraint, Entry, Identity, Index, IndexDefinition, Name, Result, Segment, Snapshot,
    Store, Table,
};

const ROOT_ID: u64 = 0;

/// Format 1 lacks the fields that have a default.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    Root {
        commit: u64,
        entries: usize,
        #[serde(default)]
        last_id: u64,
    },
    Namespace {
        name: Vec<String>,
    },
    View {
        name: Vec<String>,
        sql: String,
        namespace: Vec<String>,
    },
    Table {
        name: Vec<String>,
        schema: String,
        columns: Vec<ColumnRecord>,
        #[serde(default)]
        constraints: Vec<Constraint>,
        segments: Vec<u64>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        indexes: Vec<IndexRecord>,
    },
    Dropped {
        name: Vec<String>,
    },
    Segment {
        rows: usize,
        chunks: Vec<ChunkRecord>,
    },
    /// Further rows of a segment.
    Deleted {
        segment: u64,
        rows: String,
    },
}

/// What Arrow's schema does not say of a column.
#[derive(Serialize, Deserialize)]
pub(super) struct ColumnRecord {
    pub default: Option<String>,
    pub most_characters: Option<u64>,
    #[serde(default)]
    pub identity: Option<Identity>,
}

/// The numbers are those of segment records.
#[derive(Serialize, Deserialize)]
pub(super) struct IndexRecord {
    #[serde(flatten)]
    pub definition: IndexDefinition,
    pub model: Option<u64>,
    /// For each segment of the table.
    pub parts: Vec<Vec<u64>>,
}

impl IndexRecord {
    fn of(index: &Index, table: &Table) -> Self {
        let parts =
            table.segments().iter().map(|it| index.parts_of(&it.chunks()[index.definition.column]));
        Self {
            definition: index.definition.clone(),
            model: index.model().map(|model| model.id),
            parts: parts.map(|parts| parts.iter().map(|part| part.id).collect()).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum ChunkRecord {
    InFile {
        file: u64,
        file_bytes: usize,
        values: Extent,
        bounds: Option<Extent>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        blocks: Option<Extent>,
    },
    /// Among the values of its frame.
    InLog { logged: Range<usize> },
}

/// Records, and the values of their chunks that have no file.
#[derive(Default)]
pub(super) struct Records {
    pub numbered: Vec<(u64, Record)>,
    pub values: Vec<u8>,
}

impl Records {
    /// What makes `after`, which is commit number `commit`, of `before`.
    pub fn between(
        before: &Snapshot,
        after: &Snapshot,
        commit: u64,
        store: &Store,
    ) -> Result<Self> {
        let (mut records, old) = (Self::default(), segments_of_changes(before, after));
        for (id, segment) in segments_of_changes(after, before) {
            if !old.contains_key(&id) {
                let record = records.of_segment(segment)?;
                records.numbered.push((id, record));
            }
            let known = old.get(&id).and_then(|it| it.deletions());
            if let Some(all) =
                segment.deletions().filter(|it| known.is_none_or(|known| known.id() != it.id()))
            {
                let new = known.map_or_else(|| all.rows.clone(), |known| &all.rows - &known.rows);
                let record = Record::Deleted { segment: id, rows: encode_rows(new)? };
                records.numbered.push((store.next_id(), record));
            }
        }
        let names = after.differences(before);
        for name in &names {
            records.numbered.push((store.next_id(), Record::of_entry(name, after.get(name))?));
        }
        let root = Record::Root { commit, entries: names.len(), last_id: store.last_id() };
        records.numbered.push((ROOT_ID, root));
        Ok(records)
    }

    /// What makes `table` of nothing. The same version gives the same records.
    pub fn of_table(table: &Table) -> Result<Self> {
        let mut records = Self::default();
        for segment in table.stored() {
            let record = records.of_segment(segment)?;
            records.numbered.push((segment.id, record));
            if let Some(deletions) = segment.deletions() {
                let rows = encode_rows(deletions.rows.clone())?;
                records.numbered.push((ROOT_ID, Record::Deleted { segment: segment.id, rows }));
            }
        }
        let entry =
            Record::of_entry(&Name::default(), Some(&Entry::Table(Arc::new(table.clone()))))?;
        let root = Record::Root { commit: 0, entries: 1, last_id: 0 };
        records.numbered.extend([(ROOT_ID, entry), (ROOT_ID, root)]);
        Ok(records)
    }

    fn of_segment(&mut self, segment: &Segment) -> Result<Record> {
        let mut chunks = Vec::new();
        for chunk in segment.chunks() {
            let start = self.values.len();
            chunks.push(match chunk.place() {
                Some(&Place { ref file, values, bounds, blocks }) => ChunkRecord::InFile {
                    file: file.id(),
                    file_bytes: file.bytes(),
                    values,
                    bounds,
                    blocks,
                },
                None => {
                    ipc::write_column(&mut self.values, chunk.values()?)?;
                    ChunkRecord::InLog { logged: start..self.values.len() }
                }
            });
        }
        Ok(Record::Segment { rows: segment.rows(), chunks })
    }
}

impl Record {
    fn of_entry(name: &Name, entry: Option<&Entry>) -> Result<Self, ArrowError> {
        let name = name.parts().to_vec();
        let column = |Column { default, most_characters, identity, .. }| ColumnRecord {
            default,
            most_characters,
            identity,
        };
        Ok(match entry {
            None => Self::Dropped { name },
            Some(Entry::Namespace) => Self::Namespace { name },
            Some(Entry::View(view)) => {
                Self::View { name, sql: view.sql.clone(), namespace: view.namespace.parts().into() }
            }
            Some(Entry::Table(table)) => Self::Table {
                name,
                schema: BASE64_STANDARD.encode(ipc::encode_schema(table.schema())?),
                columns: table.columns().iter().cloned().map(column).collect(),
                constraints: table.constraints.to_vec(),
                segments: table.segments().iter().map(|segment| segment.id).collect(),
                indexes: table.indexes.iter().map(|index| IndexRecord::of(index, table)).collect(),
            },
        })
    }
}

pub(super) fn to_json(value: &impl Serialize) -> Result<Vec<u8>, ArrowError> {
    serde_json::to_vec(value).map_err(|cause| ArrowError::JsonError(cause.to_string()))
}

/// Roaring's portable format, in base64.
fn encode_rows(mut rows: RoaringBitmap) -> Result<String, ArrowError> {
    let mut bytes = Vec::new();
    rows.optimize();
    rows.serialize_into(&mut bytes)?;
    Ok(BASE64_STANDARD.encode(bytes))
}

pub(super) fn decode_rows(text: &str) -> io::Result<RoaringBitmap> {
    RoaringBitmap::deserialize_from(&*BASE64_STANDARD.decode(text).map_err(io::Error::other)?)
}

/// The segments of `snapshot`, by id, but for those that `other` has in the same place.
pub(super) fn segments_of_changes<'a>(
    snapshot: &'a Snapshot,
    other: &'a Snapshot,
) -> HashMap<u64, &'a Arc<Segment>> {
    let mut changed = HashMap::new();
    for (name, entry) in snapshot.not_in(other) {
        let mut theirs = other.table(name).into_iter().flat_map(|table| table.stored());
        for segment in entry.as_table().into_iter().flat_map(|table| table.stored()) {
            if theirs.next().is_none_or(|it| !Arc::ptr_eq(it, segment)) {
                changed.insert(segment.id, segment);
            }
        }
    }
    changed
}
