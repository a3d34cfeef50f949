//! A snapshot as numbered JSON records. Only the root is ever rewritten; others come and go whole.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::sync::Arc;

use arrow_schema::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{Extent, Folder, SegmentFile, ipc};
use crate::chunk::Place;
use crate::{Chunk, Column, Entry, Name, Segment, SegmentId, Snapshot, Table, View};

pub(super) const ROOT_ID: u64 = 0;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    Root { commit: u64, entries: usize },
    Namespace { name: Vec<String> },
    View { name: Vec<String>, sql: String, namespace: Vec<String> },
    Table { name: Vec<String>, schema: String, columns: Vec<ColumnRecord>, segments: Vec<u64> },
    Segment { rows: usize, chunks: Vec<ChunkRecord> },
}

/// What Arrow's schema does not say of a column.
#[derive(Serialize, Deserialize)]
pub(super) struct ColumnRecord {
    default: Option<String>,
    most_characters: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ChunkRecord {
    file: u64,
    file_bytes: usize,
    values: Extent,
    bounds: Option<Extent>,
}

impl Record {
    pub fn of_entry(name: &Name, entry: &Entry) -> Result<Self, ArrowError> {
        let name = name.parts().to_vec();
        let column =
            |Column { default, most_characters, .. }| ColumnRecord { default, most_characters };
        Ok(match entry {
            Entry::Namespace => Self::Namespace { name },
            Entry::View(view) => {
                Self::View { name, sql: view.sql.clone(), namespace: view.namespace.parts().into() }
            }
            Entry::Table(table) => Self::Table {
                name,
                schema: BASE64_STANDARD.encode(ipc::encode_schema(table.schema())?),
                columns: table.columns().iter().cloned().map(column).collect(),
                segments: table.segments().iter().map(|segment| segment.id().0).collect(),
            },
        })
    }

    /// The record of a segment that is wholly in files.
    pub fn of_segment(segment: &Segment) -> Self {
        let chunk = |Place { file, values, bounds }: &Place| ChunkRecord {
            file: file.id(),
            file_bytes: file.bytes(),
            values: *values,
            bounds: *bounds,
        };
        let places = segment.chunks().iter().filter_map(|chunk| chunk.place());
        Self::Segment { rows: segment.rows(), chunks: places.map(chunk).collect() }
    }

    pub fn encode(&self) -> Result<Vec<u8>, ArrowError> {
        serde_json::to_vec(self).map_err(|cause| ArrowError::JsonError(cause.to_string()))
    }
}

/// What all the records of a catalog say.
pub(super) struct Contents {
    pub commit: u64,
    pub snapshot: Snapshot,
    pub entry_ids: HashMap<Name, u64>,
    pub files: HashMap<u64, Arc<SegmentFile>>,
}

impl Contents {
    /// An error says what is wrong with the records.
    pub fn decode(
        folder: &Arc<Folder>,
        records: &BTreeMap<u64, Vec<u8>>,
    ) -> Result<Self, Box<dyn Error>> {
        let record = |id: u64| -> Result<Record, Box<dyn Error>> {
            let bytes = records.get(&id).ok_or_else(|| format!("record {id} is missing"))?;
            Ok(serde_json::from_slice(bytes).map_err(|cause| format!("record {id}: {cause}"))?)
        };
        let Record::Root { commit, entries } = record(ROOT_ID)? else {
            return Err("the root record is missing".into());
        };
        let mut files = HashMap::new();
        let mut segment = |id: u64, columns: usize| -> Result<_, Box<dyn Error>> {
            let chunk = |ChunkRecord { file, file_bytes, values, bounds }| {
                let new = || SegmentFile::new(folder.clone(), file, file_bytes, true);
                let file = files.entry(file).or_insert_with(new).clone();
                Chunk::in_file(Place { file, values, bounds })
            };
            match record(id)? {
                Record::Segment { rows, chunks } if chunks.len() == columns => {
                    Ok(Segment::new(SegmentId(id), rows, chunks.into_iter().map(chunk).collect()))
                }
                _ => Err(format!("record {id} is not a segment of {columns} columns").into()),
            }
        };

        let mut snapshot = Snapshot::default();
        let mut entry_ids = HashMap::new();
        for &id in records.keys() {
            let (name, entry) = match record(id)? {
                Record::Root { .. } | Record::Segment { .. } => continue,
                Record::Namespace { name } => (name, Entry::Namespace),
                Record::View { name, sql, namespace } => {
                    (name, Entry::View(Arc::new(View { sql, namespace: Name::new(namespace) })))
                }
                Record::Table { name, schema, columns, segments } => {
                    let schema = ipc::decode_schema(&BASE64_STANDARD.decode(schema)?)?;
                    let fields = schema.fields().iter().cloned();
                    let columns: Vec<_> = fields
                        .zip(columns)
                        .map(|(field, ColumnRecord { default, most_characters })| Column {
                            field,
                            default,
                            most_characters,
                        })
                        .collect();
                    let segments = segments.into_iter().map(|id| segment(id, columns.len()));
                    let segments = segments.collect::<Result<_, _>>()?;
                    (name, Entry::Table(Arc::new(Table::from_parts(columns, segments))))
                }
            };
            let name = Name::new(name);
            entry_ids.insert(name.clone(), id);
            snapshot.put(name, entry);
        }
        if entry_ids.len() != entries {
            return Err(format!("it holds {} of {entries} entries", entry_ids.len()).into());
        }
        Ok(Self { commit, snapshot, entry_ids, files })
    }
}
