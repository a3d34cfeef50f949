//! What a worker is asked, and what it reports beside its rows.

use std::ops::Range;

use bytes::Bytes;
use compute_bridge::Decision;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::Result;
use datafusion_proto::protobuf::PartitionedFile;
use prost::Message;
use serde::{Deserialize, Serialize};

/// A fragment of a query, and the shard to run it on. Without a `plan`, it asks for a [`Status`].
#[derive(Clone, Message)]
pub(crate) struct Request {
    #[prost(bytes = "bytes", tag = "1")]
    pub plan: Bytes,
    /// The name and the value of each setting that differs from its default.
    #[prost(btree_map = "string, string", tag = "2")]
    pub settings: std::collections::BTreeMap<String, String>,
    /// An Arrow stream of one row, with a column for each parameter.
    #[prost(bytes = "bytes", tag = "3")]
    pub arguments: Bytes,
    #[prost(message, repeated, tag = "4")]
    pub tables: Vec<TableVersion>,
    #[prost(message, repeated, tag = "5")]
    pub files: Vec<ParquetScan>,
    /// Rows that the coordinator has computed, as Arrow streams.
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub inputs: Vec<Bytes>,
}

/// One version of a stored table, or a shard of it.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct TableVersion {
    /// What the plan calls it.
    #[prost(string, repeated, tag = "1")]
    pub name: Vec<String>,
    /// The hash of its manifest.
    #[prost(fixed64, tag = "2")]
    pub digest: u64,
    /// Empty until the worker has said that it lacks this version.
    #[prost(bytes = "bytes", tag = "3")]
    pub manifest: Bytes,
    /// The start and the end of each range of positions. Empty for the whole table.
    #[prost(uint64, repeated, tag = "4")]
    bounds: Vec<u64>,
}

impl TableVersion {
    pub fn new(name: Vec<String>, digest: u64, shard: &[Range<usize>]) -> Self {
        let bounds = shard.iter().flat_map(|it| [it.start as u64, it.end as u64]).collect();
        Self { name, digest, manifest: Bytes::new(), bounds }
    }

    pub fn shard(&self) -> Vec<Range<usize>> {
        self.bounds.as_chunks().0.iter().map(|&[start, end]| start as usize..end as usize).collect()
    }
}

/// Some ranges of Parquet files.
#[derive(Clone, Message)]
pub(crate) struct ParquetScan {
    /// The scheme and the host of their store.
    #[prost(string, tag = "1")]
    pub store: String,
    /// As an Arrow stream without rows.
    #[prost(bytes = "bytes", tag = "2")]
    pub schema: Bytes,
    /// How many of the last columns come from the names of folders.
    #[prost(uint32, tag = "3")]
    pub partition_columns: u32,
    #[prost(message, repeated, tag = "4")]
    pub files: Vec<PartitionedFile>,
}

/// It is made only once all rows have been sent, and so vouches for them.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub rows: usize,
    pub decisions: Vec<Decision>,
    pub status: Option<Status>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    /// The GPU that is open, or has been named.
    pub adapter: Option<String>,
    pub threads: usize,
    pub running_tasks: usize,
    pub vram_used: Option<f64>,
}

/// Unless `rows` are trimmed, a slice of text takes all the text of its source along.
pub(crate) fn to_ipc(rows: RecordBatch) -> Result<Bytes> {
    let mut stream = StreamWriter::try_new(Vec::new(), &rows.schema())?;
    stream.write(&rows)?;
    Ok(stream.into_inner()?.into())
}

pub(crate) fn batches_from_ipc(stream: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let reader = StreamReader::try_new(stream, None)?;
    Ok((reader.schema(), reader.collect::<Result<_, _>>()?))
}
