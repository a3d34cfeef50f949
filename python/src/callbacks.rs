//! Calls into Python from the threads that a query runs on.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use arrow_array::{
    ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchOptions, RecordBatchReader,
};
use gemmdb::arrow::datatypes::{Field, Schema};
use gemmdb::datafusion::common::{Result, exec_datafusion_err};
use gemmdb::frontend::{FunctionDefinition, TableFinder};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::capsules::{array_of, stream_of, unreadable};
use crate::ending;

fn in_python<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    let outcome = ending::attach(|py| work(py).map_err(|raised| exec_datafusion_err!("{raised}")));
    outcome.unwrap_or_else(|| Err(exec_datafusion_err!("the interpreter is ending")))
}

/// `find` takes a name, and gives `None` or something with `__arrow_c_stream__`.
pub fn table_finder(find: Py<PyAny>) -> TableFinder {
    // A stream can be read only once, however often it is named.
    let found = Mutex::new(HashMap::new());
    Arc::new(move |name| {
        if let Some(rows) = found.lock().get(name) {
            return Ok(Option::clone(rows));
        }
        let rows = in_python(|py| {
            let table = find.bind(py).call1((name,))?;
            let read = |reader: ArrowArrayStreamReader| {
                Ok((reader.schema(), reader.collect::<Result<_, _>>().map_err(unreadable)?))
            };
            (!table.is_none()).then(|| read(stream_of(&table)?)).transpose()
        })?;
        found.lock().insert(name.to_owned(), rows.clone());
        Ok(rows)
    })
}

/// `compute` takes [`Arguments`], and gives an Arrow array and whether it was of plain Python values.
pub fn function(
    name: String,
    compute: Py<PyAny>,
    parameters: Option<Vec<String>>,
    result: String,
    is_volatile: bool,
) -> FunctionDefinition {
    let callback = Box::new(move |columns: &[ArrayRef], rows| {
        let field =
            |(at, it): (usize, &ArrayRef)| Field::new(at.to_string(), it.data_type().clone(), true);
        let schema = Schema::new(Vec::from_iter(columns.iter().enumerate().map(field)));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(schema.into(), columns.to_vec(), &options)?;
        in_python(|py| {
            let (values, is_plain): (Bound<'_, PyAny>, bool) =
                compute.bind(py).call1((Arguments(batch),))?.extract()?;
            Ok((array_of(&values)?, !is_plain))
        })
    });
    FunctionDefinition { name, parameters, result, is_volatile, callback }
}

/// A batch with a column for each argument.
#[pyclass(frozen, module = "gemmdb._native")]
struct Arguments(RecordBatch);

#[pymethods]
impl Arguments {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        let stream = FFI_ArrowArrayStream::new(Box::new(batches));
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }
}
