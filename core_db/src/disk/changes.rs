//! Reads the records of a catalog and of frames back into a snapshot.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_buffer::Buffer;
use base64::prelude::{BASE64_STANDARD, Engine};
use roaring::RoaringBitmap;

use super::head::Head;
use super::log::Frame;
use super::records::{ChunkRecord, ColumnRecord, IndexRecord, Record, decode_rows};
use super::sled_catalog::Encoded;
use super::{Extent, Folder, SegmentFile, ipc};
use crate::chunk::Place;
use crate::{Chunk, Column, Entry, Error, Index, Name, Result, Segment, Snapshot, Table, View};

/// It says what is wrong with the records.
type Decoded<T> = Result<T, Box<dyn std::error::Error>>;

/// The sum of some commits. Nothing is built of what a later one has replaced.
#[derive(Default)]
pub(super) struct Changes {
    /// The last of them.
    pub commit: u64,
    /// No number up to this may be given again, as a reader may still know it.
    pub last_id: u64,
    /// The catalog or log that came last, to blame.
    source: PathBuf,
    entries: BTreeMap<Name, Record>,
    segments: HashMap<u64, (usize, Vec<ChunkRecord>, Buffer)>,
    deleted: HashMap<u64, RoaringBitmap>,
}

impl Changes {
    /// None yet, after `commit`.
    pub fn after(commit: u64) -> Self {
        Self { commit, ..Self::default() }
    }

    pub fn of_catalog(path: &Path, encoded: &Encoded) -> Result<Self> {
        let record = |(&id, bytes): (&u64, &Vec<u8>)| {
            Ok((
                id,
                serde_json::from_slice(bytes).map_err(|cause| format!("record {id}: {cause}"))?,
            ))
        };
        let mut changes = Self::default();
        changes.add(path, encoded.iter().map(record).collect(), &Buffer::default())?;
        Ok(changes)
    }

    pub fn add_frames(&mut self, path: &Path, frames: &[Frame]) -> Result<()> {
        frames.iter().try_for_each(|Frame { records, values, .. }| {
            self.add(path, serde_json::from_slice(records).map_err(Into::into), values)
        })
    }

    fn add(
        &mut self,
        path: &Path,
        records: Decoded<Vec<(u64, Record)>>,
        values: &Buffer,
    ) -> Result<()> {
        path.clone_into(&mut self.source);
        let added = records.and_then(|records| self.add_commit(records, values));
        added.map_err(|cause| Error::damaged(path, cause))
    }

    fn add_commit(&mut self, records: Vec<(u64, Record)>, values: &Buffer) -> Decoded<()> {
        let (mut expected, mut found) = (None, 0);
        for (id, record) in records {
            self.last_id = self.last_id.max(id);
            match record {
                Record::Root { commit, entries, last_id } => {
                    (self.commit, self.last_id) = (commit, self.last_id.max(last_id));
                    expected = Some(entries);
                }
                Record::Segment { rows, chunks } => {
                    self.segments.insert(id, (rows, chunks, values.clone()));
                }
                Record::Deleted { segment, rows } => {
                    *self.deleted.entry(segment).or_default() |= decode_rows(&rows)?
                }
                Record::Namespace { ref name }
                | Record::View { ref name, .. }
                | Record::Table { ref name, .. }
                | Record::Dropped { ref name } => {
                    self.entries.insert(Name::new(name), record);
                    found += 1;
                }
            }
        }
        match expected.ok_or("the root record is missing")? {
            expected if expected == found => Ok(()),
            expected => Err(format!("it holds {found} of {expected} entries").into()),
        }
    }

    /// Refuses to stand for an earlier state than `head` has acknowledged.
    pub fn check_against(&self, folder: &Folder, head: Head) -> Result<()> {
        if self.commit >= head.commit {
            return Ok(());
        }
        let path =
            if head.has_log() { folder.log(head.catalog) } else { folder.catalog(head.catalog) };
        let damage =
            format_args!("it ends at commit {}, but {} were made", self.commit, head.commit);
        Err(Error::damaged(&path, damage))
    }

    /// `base` after these changes. Chunks that `known` has stay the same, and with them all that was derived from them.
    pub fn applied(
        mut self,
        folder: &Arc<Folder>,
        base: &Snapshot,
        known: &Snapshot,
    ) -> Result<Snapshot> {
        let entries = std::mem::take(&mut self.entries);
        let tables = entries.keys().filter_map(|name| known.table(name));
        let segments = Vec::from_iter(tables.flat_map(|table| table.stored()));
        let chunks = by_place(segments.iter().copied());
        let (folder, segments) = (Some(folder), segments.iter().map(|it| (it.id, *it)).collect());
        let (source, mut snapshot) = (self.source.clone(), base.clone());
        let mut builder = Builder { changes: self, folder, segments, chunks };
        for (name, record) in entries {
            match builder.entry(record).map_err(|cause| Error::damaged(&source, cause))? {
                Some(entry) => snapshot.put(name, entry),
                None => snapshot.adopt(&name, &Snapshot::default()),
            }
        }
        Ok(snapshot)
    }

    /// The one table of `records`. Their numbers mean nothing here, so only chunks are taken from `known`.
    pub fn table<'a>(
        records: Vec<(u64, Record)>,
        values: &Buffer,
        folder: Option<&Arc<Folder>>,
        known: impl Iterator<Item = &'a Table>,
    ) -> Result<Table> {
        let (mut changes, source) = (Self::default(), Path::new("a manifest"));
        changes.add(source, Ok(records), values)?;
        let record = changes.entries.pop_first().map(|(_, record)| record);
        let chunks = by_place(known.flat_map(Table::stored));
        let mut builder = Builder { changes, folder, segments: HashMap::new(), chunks };
        match record.map(|record| builder.entry(record)).transpose() {
            Ok(Some(Some(Entry::Table(table)))) => Ok(Arc::unwrap_or_clone(table)),
            Ok(_) => Err(Error::damaged(source, "it has no table")),
            Err(cause) => Err(Error::damaged(source, cause)),
        }
    }
}

/// The checksum is part of the key, since a database may have been replaced by another with the same file names.
fn by_place<'a>(
    segments: impl Iterator<Item = &'a Arc<Segment>>,
) -> HashMap<(u64, Extent), &'a Arc<Chunk>> {
    let chunks = segments.flat_map(|segment| segment.chunks());
    chunks.filter_map(|it| Some(((it.place()?.file.id(), it.place()?.values), it))).collect()
}

struct Builder<'a> {
    changes: Changes,
    folder: Option<&'a Arc<Folder>>,
    /// Those that are known already: by id, and by place.
    segments: HashMap<u64, &'a Arc<Segment>>,
    chunks: HashMap<(u64, Extent), &'a Arc<Chunk>>,
}

impl Builder<'_> {
    fn entry(&mut self, record: Record) -> Decoded<Option<Entry>> {
        Ok(Some(match record {
            Record::Namespace { .. } => Entry::Namespace,
            Record::View { sql, namespace, .. } => Entry::View(Arc::new(View {
                sql,
                namespace: Name::new(namespace),
                is_temporary: false,
            })),
            Record::Table { schema, columns, constraints, segments, indexes, .. } => {
                let schema = ipc::decode_schema(&BASE64_STANDARD.decode(schema)?)?;
                let column = |(field, ColumnRecord { default, most_characters, identity })| {
                    Column { field, default, most_characters, identity }
                };
                let columns =
                    Vec::from_iter(schema.fields().iter().cloned().zip(columns).map(column));
                let segments = segments.into_iter().map(|id| self.segment(id, Some(columns.len())));
                let segments = segments.collect::<Decoded<_>>()?;
                let mut table = Table::of(columns, segments);
                table.constraints = constraints.into();
                table.indexes =
                    indexes.into_iter().map(|it| self.index(it, &table)).collect::<Decoded<_>>()?;
                Entry::Table(Arc::new(table))
            }
            _ => return Ok(None),
        }))
    }

    fn index(&mut self, record: IndexRecord, table: &Table) -> Decoded<Index> {
        let model = record.model.map(|id| self.segment(id, None)).transpose()?;
        let mut index = Index::new(record.definition, model);
        for (segment, parts) in table.segments().iter().zip(record.parts) {
            let chunk =
                segment.chunks().get(index.definition.column).ok_or("an index has no column")?;
            index.cover(
                chunk,
                parts.into_iter().map(|id| self.segment(id, None)).collect::<Decoded<_>>()?,
            );
        }
        Ok(index)
    }

    fn segment(&mut self, id: u64, columns: Option<usize>) -> Decoded<Arc<Segment>> {
        let segment = match (self.segments.get(&id), self.changes.segments.remove(&id)) {
            (Some(&known), _) => known.clone(),
            (None, Some((rows, chunks, values))) if columns.is_none_or(|it| it == chunks.len()) => {
                let chunks = chunks.into_iter().map(|chunk| self.chunk(chunk, &values));
                Segment::new(id, rows, chunks.collect::<Decoded<_>>()?)
            }
            _ => return Err(format!("record {id} is not a segment of its table").into()),
        };
        Ok(self.changes.deleted.remove(&id).map_or(segment.clone(), |rows| segment.without(rows)))
    }

    fn chunk(&self, record: ChunkRecord, logged_values: &Buffer) -> Decoded<Arc<Chunk>> {
        Ok(match record {
            ChunkRecord::InFile { file, values, .. }
                if let Some(&known) = self.chunks.get(&(file, values)) =>
            {
                known.clone()
            }
            ChunkRecord::InFile { file, file_bytes, values, bounds, blocks } => {
                let file = SegmentFile::committed(
                    self.folder.ok_or("a file has no folder")?,
                    file,
                    file_bytes,
                );
                Chunk::in_file(Place { file, values, bounds, blocks })
            }
            ChunkRecord::InLog { logged } => {
                // The copy is aligned, and lets go of the rest of the log.
                let stream = logged_values.get(logged).ok_or("a chunk lies outside its frame")?;
                Chunk::in_memory(ipc::read_column(Buffer::from_slice_ref(stream))?)
            }
        })
    }
}
