//! A result, which is computed at once unless it is large.

use std::mem;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::ffi::FFI_ArrowSchema;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchIterator};
use futures::TryStreamExt;
use gemmdb::arrow::datatypes::{Field, Schema, SchemaRef, UInt64Type};
use gemmdb::arrow::error::ArrowError;
use gemmdb::frontend::{InterruptibleTask, Preview, printable, sql_name};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::capsules::unreadable;
use crate::ending;
use crate::numbers::Numbers;
use crate::tasks::{ForkGuard, errors, wait_unless};

const COMPUTED_AT_ONCE_BYTES: usize = 64 << 20;

pub struct Cursor {
    is_query: bool,
    schema: SchemaRef,
    fetched: Vec<RecordBatch>,
    rest: Rest,
}

enum Rest {
    Nothing,
    /// The task keeps the database's threads, so a finished result has none.
    Waiting(gemmdb::Rows, InterruptibleTask),
    /// Why it can no longer be had.
    Lost(String),
}

impl Cursor {
    pub async fn start(rows: gemmdb::Rows, task: InterruptibleTask) -> gemmdb::Result<Self> {
        let (schema, is_query) = (with_distinct_names(&rows.schema()), rows.is_query());
        let (fetched, rest) = fetch(rows, task, COMPUTED_AT_ONCE_BYTES).await?;
        Ok(Self { is_query, schema, fetched, rest })
    }

    fn fetch(&mut self, bytes: usize, is_unwanted: fn() -> bool) -> PyResult<()> {
        match mem::replace(&mut self.rest, Rest::Nothing) {
            Rest::Nothing => Ok(()),
            Rest::Lost(reason) => {
                self.rest = Rest::Lost(reason.clone());
                Err(errors::Error::new_err(format!("run the query again: {reason}")))
            }
            Rest::Waiting(rows, task) => {
                self.rest =
                    Rest::Lost("an earlier attempt to read its result did not finish".into());
                let work = fetch(rows, task.clone(), bytes);
                let (more, rest) = wait_unless(is_unwanted, &task, "", async move || work.await)?;
                self.fetched.extend(more);
                self.rest = rest;
                Ok(())
            }
        }
    }

    /// The batches from `start` on. Those that are not computed yet are gone from here.
    fn hand_over(&mut self, start: usize) -> Self {
        let left = match &self.rest {
            Rest::Nothing => Rest::Nothing,
            Rest::Waiting(..) => {
                Rest::Lost("its result was large, and has been read as a stream".into())
            }
            Rest::Lost(reason) => Rest::Lost(reason.clone()),
        };
        let (schema, fetched) = (self.schema.clone(), self.fetched[start..].to_vec());
        Self { is_query: self.is_query, schema, fetched, rest: mem::replace(&mut self.rest, left) }
    }
}

async fn fetch(
    mut rows: gemmdb::Rows,
    task: InterruptibleTask,
    bytes: usize,
) -> gemmdb::Result<(Vec<RecordBatch>, Rest)> {
    let size = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0);
    let (mut batches, mut held) = (Vec::new(), 0);
    while held < bytes {
        let Some(batch) = rows.try_next().await? else { return Ok((batches, Rest::Nothing)) };
        held += batch.num_rows() + batch.columns().iter().map(size).sum::<usize>();
        batches.push(batch);
    }
    Ok((batches, Rest::Waiting(rows, task)))
}

/// `SELECT q.id, c.id` gives `id` and `id_1`, since a dict or a frame would lose one of them.
fn with_distinct_names(schema: &Schema) -> SchemaRef {
    let mut fields: Vec<Field> = Vec::new();
    for field in schema.fields() {
        let mut name = field.name().clone();
        for number in 1.. {
            let is_another_s = name != *field.name() && schema.column_with_name(&name).is_some();
            if !is_another_s && fields.iter().all(|earlier| *earlier.name() != name) {
                break;
            }
            name = format!("{}_{number}", field.name());
        }
        fields.push(Field::clone(field).with_name(name).with_nullable(true));
    }
    Arc::new(Schema::new(fields))
}

struct Shared {
    /// Never locked together with the interpreter, which its holder may need.
    cursor: Mutex<Cursor>,
    birthplace: ForkGuard,
}

impl Shared {
    fn fetch(&self, cursor: &mut Cursor, bytes: usize, is_unwanted: fn() -> bool) -> PyResult<()> {
        if !matches!(cursor.rest, Rest::Nothing) {
            self.birthplace.check()?;
        }
        cursor.fetch(bytes, is_unwanted)
    }
}

#[pyclass(frozen, module = "gemmdb._native")]
pub struct Rows(Arc<Shared>);

impl Rows {
    pub fn new(cursor: Cursor) -> Self {
        Self(Arc::new(Shared { cursor: Mutex::new(cursor), birthplace: ForkGuard::here() }))
    }

    fn schema(&self, py: Python<'_>) -> SchemaRef {
        py.detach(|| self.0.cursor.lock().schema.clone())
    }
}

#[pymethods]
impl Rows {
    fn fetch_all(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.fetch(&mut self.0.cursor.lock(), usize::MAX, || false))
    }

    fn columns(&self, py: Python<'_>) -> Vec<String> {
        self.schema(py).fields().iter().map(|field| field.name().clone()).collect()
    }

    fn types(&self, py: Python<'_>) -> Vec<String> {
        self.schema(py).fields().iter().map(|field| sql_name(field.data_type())).collect()
    }

    fn is_query(&self, py: Python<'_>) -> bool {
        py.detach(|| self.0.cursor.lock().is_query)
    }

    /// For a write, how many rows it has changed.
    fn count(&self, py: Python<'_>) -> Option<u64> {
        py.detach(|| {
            let cursor = self.0.cursor.lock();
            let counts = cursor.fetched.first().filter(|_| !cursor.is_query)?.columns().first()?;
            counts.as_primitive_opt::<UInt64Type>()?.iter().next()?
        })
    }

    /// Of all the rows, each column that has nothing but numbers.
    fn numbers(&self, py: Python<'_>) -> PyResult<Vec<(String, Option<Numbers>)>> {
        py.detach(|| {
            let mut cursor = self.0.cursor.lock();
            self.0.fetch(&mut cursor, usize::MAX, || false)?;
            let column = |(at, field): (usize, &Arc<Field>)| {
                let parts = cursor.fetched.iter().map(|batch| batch.column(at).clone()).collect();
                (
                    field.name().clone(),
                    field.metadata().is_empty().then(|| Numbers::of(parts)).flatten(),
                )
            };
            Ok(cursor.schema.fields().iter().enumerate().map(column).collect())
        })
    }

    /// Of the rows computed so far: the cells under their headings, the same as text, and a caption.
    fn preview(
        &self,
        py: Python<'_>,
        most_rows: usize,
    ) -> PyResult<(Vec<Vec<String>>, String, String)> {
        py.detach(|| {
            let cursor = self.0.cursor.lock();
            let mut preview = Preview::new(cursor.schema.clone(), most_rows);
            cursor.fetched.iter().for_each(|batch| preview.push(batch));
            let caption = match (&cursor.rest, preview.left_out()) {
                (Rest::Nothing, count) => count.unwrap_or_default(),
                (_, Some(count)) => format!("{count} computed so far"),
                (_, None) => "the rows computed so far".into(),
            };
            let cells = [vec![preview.headings()], preview.cells()?].concat();
            Ok((cells, preview.table()?, caption))
        })
        .map_err(unreadable)
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&*self.schema(py)).map_err(unreadable)?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    fn __arrow_c_stream__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let (schema, ready, is_whole) = py.detach(|| {
            let Cursor { schema, fetched, rest, .. } = &*self.0.cursor.lock();
            (schema.clone(), fetched.clone(), matches!(rest, Rest::Nothing))
        });
        // A consumer that only looks at the schema, or at the first rows, takes nothing away.
        let shared = self.0.clone();
        let start = ready.len();
        let mut own = None;
        let mut next_batch = move || {
            let cursor = own.get_or_insert_with(|| shared.cursor.lock().hand_over(start));
            if cursor.fetched.is_empty() {
                shared.fetch(cursor, 1, ending::is_near)?;
            }
            PyResult::Ok((!cursor.fetched.is_empty()).then(|| cursor.fetched.remove(0)))
        };
        let later = std::iter::from_fn(move || {
            let in_words = |raised: PyErr| printable(&raised.to_string());
            let read = |py: Python<'_>| py.detach(&mut next_batch).map_err(in_words);
            let batch = (!is_whole).then(|| ending::attach(read))?;
            let batch = batch.unwrap_or_else(|| Err("the interpreter is ending".into()));
            batch.map_err(|words| ArrowError::ExternalError(words.into())).transpose()
        });
        let batches = RecordBatchIterator::new(ready.into_iter().map(Ok).chain(later), schema);
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(batches)),
            c"arrow_array_stream",
        )
    }
}
