use std::path::PathBuf;

use arrow_array::RecordBatchReader;
use gemmdb::datafusion::common::ScalarValue;
use gemmdb::frontend::{self, InterruptibleTask};
use gemmdb::{Database, Value};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::callbacks;
use crate::capsules::{array_of, stream_of, unreadable};
use crate::products::{Operand, Product};
use crate::rows::{Cursor, Rows};
use crate::tasks::{ForkGuard, errors, exception, wait};

/// An Arrow array of one value, and whether it was a plain Python value; or some that need no Arrow.
#[derive(FromPyObject)]
enum Parameter<'py> {
    /// The bytes of a vector, and the size of each value.
    Vector(Bound<'py, PyBytes>, usize),
    Array(Bound<'py, PyAny>, bool),
    Boolean(bool),
    Integer(i64),
    Number(f64),
    Text(String),
}

fn value_of(parameter: Option<Parameter<'_>>) -> PyResult<Value> {
    Ok(match parameter {
        None => Value::NULL,
        Some(Parameter::Boolean(value)) => value.into(),
        Some(Parameter::Integer(value)) => value.into(),
        Some(Parameter::Number(value)) => frontend::literal(value.into()),
        Some(Parameter::Text(value)) => value.into(),
        Some(Parameter::Vector(bytes, size)) => match size == size_of::<f32>() {
            true => Value::vector(Vec::from_iter(
                bytes.as_bytes().as_chunks().0.iter().map(|&it| f32::from_ne_bytes(it)),
            )),
            false => Value::vector(Vec::from_iter(
                bytes.as_bytes().as_chunks().0.iter().map(|&it| f64::from_ne_bytes(it)),
            )),
        }
        .map_err(|cause| exception(&cause, ""))?,
        Some(Parameter::Array(array, is_plain)) => {
            let value = ScalarValue::try_from_array(&array_of(&array)?, 0)
                .map_err(|cause| exception(&cause.into(), ""))?;
            if is_plain { frontend::literal(value) } else { value.into() }
        }
    })
}

#[pyclass(frozen, module = "gemmdb._native")]
pub struct Connection {
    database: Mutex<Option<Database>>,
    birthplace: ForkGuard,
}

impl Connection {
    fn over(database: Database) -> Self {
        Self { database: Mutex::new(Some(database)), birthplace: ForkGuard::here() }
    }

    fn task(&self) -> PyResult<(InterruptibleTask, Database)> {
        self.birthplace.check()?;
        let task = self.database.lock().as_ref().map(InterruptibleTask::on);
        task.ok_or_else(|| errors::Error::new_err("the database is closed"))
    }

    fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl AsyncFnOnce(Database) -> gemmdb::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (task, database) = self.task()?;
        py.detach(|| wait(&task, "", async move || work(database).await))
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python<'_>, path: Option<PathBuf>, read_only: bool) -> PyResult<Self> {
        let opened = py.detach(|| frontend::open_copying(path.as_deref(), read_only));
        opened.map(Self::over).map_err(|error| exception(&error, ""))
    }

    fn duplicate(&self) -> PyResult<Self> {
        Ok(Self::over(self.task()?.1.clone()))
    }

    fn close(&self, py: Python<'_>) {
        let database = self.database.lock().take();
        match self.birthplace.is_here() {
            true => py.detach(|| drop(database)),
            // Closing would wait for threads that are not there, and unlock the parent's folder.
            false => std::mem::forget(database),
        }
    }

    fn sql(
        &self,
        py: Python<'_>,
        sql: &str,
        parameters: Vec<Option<Parameter<'_>>>,
        find_table: Py<PyAny>,
    ) -> PyResult<Rows> {
        let parameters = parameters.into_iter().map(value_of).collect::<PyResult<Vec<_>>>()?;
        let (task, database) = self.task()?;
        let database = frontend::finding_tables(database, callbacks::table_finder(find_table));
        let text = sql.to_owned();
        let later = task.clone();
        let start =
            async move || Cursor::start(database.sql(&text, &parameters).await?, later).await;
        py.detach(|| wait(&task, sql, start)).map(Rows::new)
    }

    fn append(&self, py: Python<'_>, name: String, rows: &Bound<'_, PyAny>) -> PyResult<usize> {
        let batches = stream_of(rows)?;
        self.run(py, async move |database| frontend::append(&database, &name, batches).await)
    }

    fn register(&self, py: Python<'_>, name: String, rows: &Bound<'_, PyAny>) -> PyResult<()> {
        let reader = stream_of(rows)?;
        let schema = reader.schema();
        let read = |batch: Result<_, _>| py.check_signals().and(batch.map_err(unreadable));
        let batches = reader.map(read).collect::<PyResult<_>>()?;
        self.run(py, async move |database| database.register(&name, schema, batches))
    }

    fn unregister(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.run(py, async move |database| database.unregister(&name))
    }

    fn gemm(&self, py: Python<'_>, a: Operand, b: Operand, device: String) -> PyResult<Product> {
        self.run(py, async move |database| Product::of(&database, &a, &b, device.parse()?))
    }

    fn create_function(
        &self,
        py: Python<'_>,
        name: String,
        compute: Py<PyAny>,
        types: (Option<Vec<String>>, String),
        is_volatile: bool,
    ) -> PyResult<()> {
        let definition = callbacks::function(name, compute, types.0, types.1, is_volatile);
        self.run(py, async move |database| frontend::create_function(&database, definition))
    }

    fn remove_function(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.run(py, async move |database| frontend::remove_function(&database, &name))
    }

    fn is_in_transaction(&self) -> PyResult<bool> {
        Ok(self.task()?.1.is_in_transaction())
    }

    fn take_warnings(&self) -> Vec<String> {
        self.database.lock().as_ref().map(Database::take_warnings).unwrap_or_default()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        Python::attach(|py| self.close(py));
    }
}
