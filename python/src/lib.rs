//! The native half of the Python package. Arrays cross through the Arrow C data interface, and
//! everything that knows about NumPy, pandas or SciPy is in Python.

mod callbacks;
mod capsules;
mod connection;
mod ending;
mod numbers;
mod products;
mod rows;
mod tasks;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: gemmdb::frontend::Allocator = gemmdb::frontend::Allocator;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use gemmdb::datafusion::common::TableReference;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{connection::Connection, ending::dismiss_readers, products::Product, rows::Rows};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn command(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| gemmdb::frontend::command(words))
    }

    #[pyfunction]
    fn parameter_names(sql: &str) -> Vec<String> {
        gemmdb::frontend::parameter_names(sql)
    }

    /// SQL for the table that `append` and `register` would take `name` for.
    #[pyfunction]
    fn quoted(name: &str) -> String {
        TableReference::from(name).to_quoted_string()
    }
}
