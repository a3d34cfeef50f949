//! JSON Lines. The whole file decides the types, since a late key or fraction would else be lost.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::arrow::json::reader::infer_json_schema_from_iterator;
use datafusion::common::Result;
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::csv::Spelling;
use super::lines::{Line, Lines};
use super::stream::{BATCH_BYTES, Batches, until_empty};
use super::text_table::{Conversion, TextFile, raw_batch};
use super::{fault, fault_at};
use crate::types::convert;

#[derive(Debug)]
pub(super) struct JsonLinesFile {
    path: PathBuf,
    /// In the order in which the keys first appear.
    fields: Vec<FieldRef>,
    keys: HashMap<String, Key>,
}

#[derive(Debug)]
struct Key {
    position: usize,
    /// The shortest and the longest of its arrays.
    lengths: Option<(usize, usize)>,
}

impl JsonLinesFile {
    pub fn open(path: &Path) -> Result<Self> {
        let mut lines = Lines::open(path)?;
        let mut keys = HashMap::new();
        let mut failure = None;
        let mut number = 0;
        let objects = std::iter::from_fn(|| {
            let object = lines.next_unless(|_| false).transpose()?.and_then(|line| {
                number = line.number;
                survey(line, &mut keys)
            });
            object.map_err(|cause| failure = Some(cause)).ok().map(Ok::<_, ArrowError>)
        });
        let schema = infer_json_schema_from_iterator(objects);
        failure.map_or(Ok(()), Err)?;
        let mut fields = schema.map_err(|cause| fault_at(path, number, cause))?.fields().to_vec();
        if fields.is_empty() {
            return Err(fault(path, "the file holds no keys, so it has no columns"));
        }
        fields.sort_by_key(|field| keys.get(field.name()).map(|key: &Key| key.position));
        Ok(Self { path: path.into(), fields, keys })
    }
}

/// The object on `line`, after noting its keys.
fn survey(line: Line<'_>, keys: &mut HashMap<String, Key>) -> Result<Value> {
    let invalid = |cause: serde_json::Error| {
        line.fault(format_args!("invalid JSON at character {}", cause.column()))
    };
    let Value::Object(mut object) = serde_json::from_str(line.text).map_err(invalid)? else {
        return Err(line.fault("each line must hold one JSON object"));
    };
    if object.keys().any(|name| !keys.contains_key(name)) {
        let in_order = serde_json::Deserializer::from_str(line.text).deserialize_map(KeysInOrder);
        for name in in_order.map_err(invalid)? {
            let position = keys.len();
            keys.entry(name).or_insert(Key { position, lengths: None });
        }
    }
    for (name, value) in &mut object {
        if let (Value::Array(items), Some(key)) = (&*value, keys.get_mut(name)) {
            let (shortest, longest) = key.lengths.unwrap_or((usize::MAX, 0));
            key.lengths = Some((shortest.min(items.len()), longest.max(items.len())));
        }
        prepare_for_inference(value);
    }
    Ok(Value::Object(object))
}

/// NaN and the infinities are numbers, though written as strings. And Arrow infers no type for a
/// list that has both nulls and lists or objects.
fn prepare_for_inference(value: &mut Value) {
    match value {
        Value::String(text) if ["NaN", "Infinity", "-Infinity"].contains(&text.as_str()) => {
            *value = 0.5.into()
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(prepare_for_inference);
        }
        Value::Object(object) => object.values_mut().for_each(prepare_for_inference),
        _ => {}
    }
}

struct KeysInOrder;

impl<'de> Visitor<'de> for KeysInOrder {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let entries = std::iter::from_fn(|| object.next_entry().transpose());
        entries.map(|entry| entry.map(|(name, IgnoredAny)| name)).collect()
    }
}

impl TextFile for JsonLinesFile {
    fn columns(&self) -> Vec<(String, DataType)> {
        let column = |field: &FieldRef| {
            let lengths = self.keys.get(field.name()).and_then(|key| key.lengths);
            let data_type = match (field.data_type(), lengths) {
                (DataType::List(item), Some((shortest @ 1.., longest)))
                    if shortest == longest && *item.data_type() == DataType::Float64 =>
                {
                    DataType::new_fixed_size_list(DataType::Float64, longest as i32, true)
                }
                (other, _) => other.clone(),
            };
            (field.name().clone(), data_type)
        };
        self.fields.iter().map(column).collect()
    }

    fn raw_batches(&self, columns: &[usize], targets: &Schema, rows: usize) -> Result<Batches> {
        // A number that is wanted as another type is read from its own digits, and not through a DOUBLE.
        let field =
            |(&column, target): (&usize, &FieldRef)| match Field::clone(&self.fields[column]) {
                own if own.data_type().is_numeric() && own.data_type() != target.data_type() => {
                    own.with_data_type(DataType::Utf8)
                }
                own => own,
            };
        let fields: Vec<_> = columns.iter().zip(targets.fields()).map(field).collect();
        let schema = Arc::new(Schema::new(fields));
        let path = self.path.clone();
        let mut lines = Lines::open(&self.path)?;
        let decode = move |objects: &[(u64, String)]| {
            let reader = ReaderBuilder::new(schema.clone()).with_coerce_primitive(true);
            let mut decoder = reader.with_batch_size(objects.len().max(1)).build_decoder()?;
            objects.iter().try_for_each(|(_, text)| decoder.decode(text.as_bytes()).map(drop))?;
            Ok::<_, ArrowError>(
                decoder.flush()?.map(|batch| batch.columns().to_vec()).unwrap_or_default(),
            )
        };
        Ok(until_empty(move || {
            let (mut objects, mut bytes) = (Vec::new(), 0);
            while objects.len() < rows
                && bytes < BATCH_BYTES
                && let Some(line) = lines.next_unless(|_| false)?
            {
                bytes += line.text.len();
                objects.push((line.number, line.text.to_owned()));
            }
            let cells = decode(&objects).map_err(|cause| {
                let alone = objects.chunks(1).find_map(|one| Some((one[0].0, decode(one).err()?)));
                alone.map_or_else(
                    || fault(&path, cause),
                    |(line, cause)| fault_at(&path, line, cause),
                )
            })?;
            raw_batch(cells, objects.into_iter().map(|(line, _)| line).collect())
        }))
    }

    fn conversion(&self, _: usize, target: &DataType) -> Result<Conversion> {
        let target = target.clone();
        Ok(Box::new(move |values| match values.data_type() {
            DataType::Utf8 if target.is_numeric() => Spelling::Plain.convert(values, &target),
            _ => convert(values, &target),
        }))
    }
}
