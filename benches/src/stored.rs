//! Requests on a database in a folder. Each opens it, and closes it again.

use std::time::Instant;

use gemmdb::Database;
use gemmdb::arrow::util::display::array_value_to_string;
use serde_json::{Value as Json, json};

use crate::Result;
use crate::request::Request;
use crate::timing::{Run, measure};

/// Times a script once, from opening the database to having closed it.
pub fn write(request: &Request) -> Result<Json> {
    let started = Instant::now();
    Database::open(request.text("path")?)?.sql_blocking(request.text("sql")?, &[])?;
    Ok(json!({ "total_ms": started.elapsed().as_secs_f64() * 1e3 }))
}

pub fn open(request: &Request) -> Result<Json> {
    let open = || {
        let started = Instant::now();
        let _database = Database::open(request.text("path")?)?;
        Ok(Run { elapsed: started.elapsed(), decision: None, result: () })
    };
    Ok(measure(request, open)?.0)
}

/// Times a query, and replies with its first row.
pub fn scan(request: &Request) -> Result<Json> {
    let database = Database::open(request.text("path")?)?;
    let (mut reply, batches) = measure(request, || {
        let started = Instant::now();
        let result = database.sql_blocking(request.text("sql")?, &[])?.collect_blocking()?;
        Ok(Run { elapsed: started.elapsed(), decision: None, result })
    })?;
    let columns = batches.first().ok_or("the query gave no row")?.columns().iter();
    reply["row"] =
        columns.map(|column| Ok(array_value_to_string(column, 0)?)).collect::<Result<_>>()?;
    Ok(reply)
}
