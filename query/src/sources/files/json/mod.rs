//! JSON files of objects. The whole file decides the types, or a late key or fraction would be lost.

mod kind;
mod records;

use std::borrow::Cow;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::common::Result;
use futures::TryStreamExt;
use jiter::Jiter;
use serde::de::IgnoredAny;

use self::kind::{Kind, Refusal};
use self::records::{gap_len, record_len, whole_records, with_quoted_constants};
use super::chunks::{self, Chunk, Chunks, count_lines, in_parallel};
use super::csv::Spelling;
use super::text::{self, NOT_UTF8};
use super::text_table::{Conversion, TextFile, Wanted, raw_batch};
use super::widen::{open, widen};
use super::{Options, Threads, fault, fault_at};
use crate::types::{convert, to_json};

const SAVE_BY_ROWS: &str = "in pandas, save it with to_json(orient='records')";

/// An object, and the line on which it starts.
type Record<'a> = (u64, Cow<'a, [u8]>);

#[derive(Debug, Clone)]
pub(super) struct JsonFile {
    path: PathBuf,
    options: Options,
    /// Whether the objects are the items of one array.
    is_array: bool,
    fields: Fields,
}

impl JsonFile {
    /// `None` for a file without a key.
    pub async fn open(path: &Path, options: &Options, threads: &Threads) -> Result<Option<Self>> {
        let mut bytes = BufReader::new(text::open(path, options)?).bytes();
        let first = bytes.find(|it| !it.as_ref().is_ok_and(u8::is_ascii_whitespace)).transpose();
        let is_array = first.map_err(|cause| fault(path, cause))? == Some(b'[');
        let (options, fields) = (options.clone(), Fields::empty());
        let file = Self { path: path.into(), options, is_array, fields };

        let shared = file.clone();
        let examine = move |chunk: Chunk| {
            Ok((shared.type_of(&chunk)?, chunk.bytes.trim_ascii_end().last().copied()))
        };
        let mut stretches = pin!(in_parallel(file.chunks(&[])?, threads.count, examine));
        let (mut object, mut last_byte) = (DataType::Null, None);
        while let Some((own, last)) = stretches.try_next().await? {
            threads.check_cancelled()?;
            (object, last_byte) = (widen(&object, &own), last.or(last_byte));
        }
        if is_array && last_byte != Some(b']') {
            return Err(fault(path, "the array is never closed, so the file may be cut short"));
        }
        Ok(match object {
            DataType::Struct(fields) if is_by_columns(&fields) && !is_array => {
                return Err(fault(path, format!("this is a frame by columns; {SAVE_BY_ROWS}")));
            }
            DataType::Struct(fields) if !fields.is_empty() => Some(Self { fields, ..file }),
            _ => None,
        })
    }

    fn records<'a>(&self, chunk: &'a Chunk) -> impl Iterator<Item = Record<'a>> + use<'a> {
        let (mut rest, mut line, is_array) = (&chunk.bytes[..], chunk.first_line, self.is_array);
        let skips_bad_rows = self.options.skips_bad_rows;
        std::iter::from_fn(move || {
            line += count_lines(rest.split_off(..gap_len(rest, is_array))?, b'\n');
            let record = rest
                .split_off(..record_len(rest, skips_bad_rows && !is_array).unwrap_or(rest.len()))?;
            let first_line = line;
            line += count_lines(record, b'\n');
            (!record.is_empty()).then(|| (first_line, with_quoted_constants(record)))
        })
        .filter(move |(_, it)| {
            !skips_bad_rows
                || it.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(it).is_ok()
        })
    }

    fn type_of(&self, chunk: &Chunk) -> Result<DataType> {
        let mut kind = Kind::UNKNOWN;
        for (line, record) in self.records(chunk) {
            let refuse = |cause: &str| Err(fault_at(&self.path, line, cause));
            if str::from_utf8(&record).is_err() {
                return refuse(NOT_UTF8);
            } else if !record.starts_with(b"{") {
                return refuse("each row must be one JSON object");
            }
            match kind.observe(&mut Jiter::new(&record), 0) {
                Ok(()) => {}
                Err(Refusal::TooLarge(limit)) => {
                    return refuse(&format!("{limit}; {SAVE_BY_ROWS}"));
                }
                Err(Refusal::Invalid(at)) => {
                    return refuse(&format!("invalid JSON at byte {} of this object", at + 1));
                }
            }
        }
        Ok(kind.data_type())
    }

    fn raw_field(&self, (column, target): &Wanted) -> Field {
        let own = &self.fields[*column];
        let data_type = match open(own.data_type()) {
            // A number that is wanted as another type is read from its own digits, and not through a DOUBLE.
            own if own.is_numeric() && own != *target => DataType::Utf8,
            // Another file may have more keys within.
            own if has_keys(&own) && target.is_nested() => widen(&own, &open(target)),
            own => own,
        };
        Field::new(own.name(), data_type, true)
    }
}

/// Whether they are what pandas writes by default: for each column, an object from row numbers to values.
fn is_by_columns(fields: &Fields) -> bool {
    let has_numbered_rows = |field: &Arc<Field>| {
        matches!(field.data_type(), DataType::Struct(rows)
        if !rows.is_empty() && rows.iter().all(|row| row.name().parse::<u64>().is_ok()))
    };
    let names = Vec::from_iter(fields.iter().map(|it| it.name()));
    names == ["columns", "index", "data"]
        || !fields.is_empty() && fields.iter().all(has_numbered_rows)
}

fn has_keys(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => has_keys(item.data_type()),
        other => matches!(other, DataType::Struct(_)),
    }
}

fn decode(schema: &SchemaRef, records: &[Record<'_>]) -> Result<Vec<ArrayRef>, ArrowError> {
    let reader = ReaderBuilder::new(schema.clone()).with_coerce_primitive(true);
    let mut decoder = reader.with_batch_size(records.len()).build_decoder()?;
    records.iter().try_for_each(|(_, record)| decoder.decode(record).map(drop))?;
    Ok(decoder.flush()?.map(|batch| batch.columns().to_vec()).unwrap_or_default())
}

impl TextFile for JsonFile {
    fn columns(&self) -> Vec<Field> {
        let column = |field: &Arc<Field>| match field.data_type() {
            DataType::FixedSizeList(item, _) if item.data_type().is_floating() => {
                Field::clone(field)
            }
            other => Field::clone(field).with_data_type(open(other)),
        };
        self.fields.iter().map(column).collect()
    }

    fn has_order(&self) -> bool {
        false
    }

    fn chunks(&self, _: &[Wanted]) -> Result<Chunks> {
        let (text, is_array) = (text::open(&self.path, &self.options)?, self.is_array);
        let is_by_lines = self.options.skips_bad_rows && !is_array;
        Ok(chunks::cut(&self.path, text, (0, b'\n'), move |bytes| {
            whole_records(bytes, is_array, is_by_lines)
        }))
    }

    fn raw_batches(
        &self,
        chunk: &Chunk,
        wanted: &[Wanted],
        rows: usize,
    ) -> Result<Vec<RecordBatch>> {
        let schema =
            Arc::new(Schema::new(Fields::from_iter(wanted.iter().map(|it| self.raw_field(it)))));
        let batch = |records: &[Record<'_>]| {
            let cells = decode(&schema, records).map_err(|cause| {
                let mut alone = records.chunks(1);
                match alone.find_map(|one| Some((one[0].0, decode(&schema, one).err()?))) {
                    Some((line, cause)) => fault_at(&self.path, line, cause),
                    None => fault(&self.path, cause),
                }
            })?;
            raw_batch(cells, records.iter().map(|(line, _)| *line).collect())
        };
        Vec::from_iter(self.records(chunk)).chunks(rows).map(batch).collect()
    }

    fn conversion(&self, (_, target): &Wanted) -> Result<Conversion> {
        let target = target.clone();
        Ok(Box::new(move |values| match values.data_type() {
            DataType::Utf8 if target.is_numeric() => Spelling::Plain.convert(values, &target),
            own if own.is_nested() && target.is_string() => convert(&to_json(values)?, &target),
            _ => convert(values, &target),
        }))
    }
}
