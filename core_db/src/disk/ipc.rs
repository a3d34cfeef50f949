//! Columns and schemas as Arrow IPC streams.

use std::io::Write;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::reader::{StreamDecoder, StreamReader};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, FieldRef, Schema, SchemaRef};

/// Arrow pads every buffer of a stream to this, and a stream must start on it to be read in place.
pub(super) const ALIGNMENT: usize = 64;

/// A stream of one batch with one column.
pub(super) fn write_column(out: impl Write, values: &ArrayRef) -> Result<(), ArrowError> {
    let batch = RecordBatch::try_from_iter_with_nullable([("values", values.clone(), true)])?;
    let mut stream = StreamWriter::try_new(out, batch.schema_ref())?;
    stream.write(&batch)?;
    stream.finish()
}

/// The column of [`write_column`], as a view of `stream`.
pub(super) fn read_column(mut stream: Buffer) -> Result<ArrayRef, ArrowError> {
    let batch = StreamDecoder::new().decode(&mut stream)?;
    batch
        .and_then(|batch| batch.columns().first().cloned())
        .ok_or_else(|| ArrowError::IpcError("the stream holds no column".into()))
}

/// A stream of no batches.
pub(super) fn encode_schema(schema: &Schema) -> Result<Vec<u8>, ArrowError> {
    StreamWriter::try_new(Vec::new(), schema)?.into_inner()
}

pub(super) fn decode_schema(stream: &[u8]) -> Result<SchemaRef, ArrowError> {
    Ok(StreamReader::try_new(stream, None)?.schema())
}

/// Arrow writes some types, such as very deep lists, that it then refuses to read.
pub(crate) fn can_encode(field: &FieldRef) -> bool {
    let schema = Schema::new([field.clone()]);
    encode_schema(&schema)
        .and_then(|stream| decode_schema(&stream))
        .is_ok_and(|read| *read == schema)
}
