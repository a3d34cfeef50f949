//! gemmdb's side of the benchmarks. `run.py` sends a JSON request on each line of standard input,
//! and gets a JSON reply on each line of standard output. Arrays travel as files of raw values.

mod request;
mod stored;
mod timing;

use std::io::{self, BufRead};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gemmdb::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, Float32Array, Float64Array, Int64Array,
    RecordBatch,
};
use gemmdb::arrow::compute::concat_batches;
use gemmdb::arrow::datatypes::{DataType, Field};
use gemmdb::{Csr, Database, Element, Matrix, Owner, Product, Reduce, Value};
use serde_json::{Value as Json, json};

use self::request::Request;
use self::timing::{Run, measure};

/// Reading the decisions copies their whole log, which would leave a short query with cold caches.
/// So a warm query is repeated for this long, and the last run is timed.
const BURST: Duration = Duration::from_millis(5);

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// As in the command and the Python package.
#[global_allocator]
static ALLOCATOR: gemmdb::frontend::Allocator = gemmdb::frontend::Allocator;

fn main() -> Result<()> {
    let database = Database::in_memory()?;
    for line in io::stdin().lock().lines() {
        let request = Request(serde_json::from_str(&line?)?);
        println!(
            "{}",
            serve(&database, &request)
                .unwrap_or_else(|failure| json!({ "error": failure.to_string() }))
        );
    }
    Ok(())
}

fn serve(database: &Database, request: &Request) -> Result<Json> {
    match request.text("do")? {
        "open_gpu" => Ok(match database.open_gpu() {
            Ok(adapter) if !adapter.is_software => {
                database.calibrate(|_, _| {})?;
                json!({ "gpu": format!("{} ({})", adapter.name, adapter.driver) })
            }
            _ => json!({ "gpu": null }),
        }),
        "gemm" if request.text("dtype")? == "float64" => gemm::<f64>(database, request),
        "gemm" => gemm::<f32>(database, request),
        "spmm" => spmm(database, request),
        "sql" => sql(database, request),
        "write" => stored::write(request),
        "open" => stored::open(request),
        "scan" => stored::scan(request),
        other => Err(format!("unknown request {other}").into()),
    }
}

/// Times a product on slices. Its operands have an owner, so they stay on the device.
fn time_product<T: Element>(
    request: &Request,
    product: impl Fn(&Owner) -> Result<Product<T>>,
) -> Result<Json> {
    let owner: Owner = Arc::new(());
    let (reply, values) = measure(request, || {
        let Product { values, decision, .. } = product(&owner)?;
        Ok(Run { elapsed: decision.actual, decision: Some(decision), result: values })
    })?;
    std::fs::write(request.text("out")?, bytemuck::cast_slice(&values))?;
    Ok(reply)
}

fn gemm<T: Element>(database: &Database, request: &Request) -> Result<Json> {
    let (a, b) = (request.values::<T>("a")?, request.values::<T>("b")?);
    let count = request.size("count")?;
    let m = request.size("m")?;
    let k = request.size("k")?;
    let n = request.size("n")?;
    let a = Matrix::batch(&a, count, m, k)?;
    let b = Matrix::batch(&b, count, k, n)?;
    let placement = request.text("device")?.parse()?;
    time_product(request, |owner| {
        Ok(database.gemm(a.owned_by(Some(owner)), b.owned_by(Some(owner)), placement)?)
    })
}

fn spmm(database: &Database, request: &Request) -> Result<Json> {
    let (x, width) = (request.values::<f32>("x")?, request.size("width")?);
    let nodes = x.len() / width;
    let csr = Csr::new(
        request.values::<u32>("offsets")?,
        request.values::<u32>("columns")?,
        Some(request.values("weights")?),
        nodes,
    )?;
    let x = Matrix::new(&x, nodes, width)?;
    let placement = request.text("device")?.parse()?;
    time_product(request, |owner| {
        Ok(database.spmm(&csr, x.owned_by(Some(owner)), Reduce::Sum, placement)?)
    })
}

/// Times a query from its text to Arrow batches. With `reload`, each run has new tables.
fn sql(database: &Database, request: &Request) -> Result<Json> {
    let parameter = |parameter: Request| {
        let values = parameter.values::<f32>("file")?;
        Ok(match parameter.size("rows") {
            Ok(rows) => Value::matrix(values, rows, parameter.size("columns")?)?,
            Err(_) => Value::vector(values)?,
        })
    };
    let parameters = request.list("parameters").map(parameter).collect::<Result<Vec<_>>>()?;
    database.sql_blocking(&format!("SET compute.device = '{}'", request.text("device")?), &[])?;
    let is_warm = !request.flag("reload") && request.size("least_ms")? > 0;
    let mut is_loaded = false;
    let (reply, batches) = measure(request, || {
        if !is_loaded || request.flag("reload") {
            request.list("tables").try_for_each(|table| load(database, &table))?;
            is_loaded = true;
        }
        let burst = Instant::now();
        loop {
            let started = Instant::now();
            let result =
                database.sql_blocking(request.text("sql")?, &parameters)?.collect_blocking()?;
            let elapsed = started.elapsed();
            if !is_warm || burst.elapsed() >= BURST {
                return Ok(Run { elapsed, decision: database.decisions().pop(), result });
            }
        }
    })?;
    if let (Ok(out), Some(first)) = (request.text("out"), batches.first()) {
        for (position, column) in
            concat_batches(&first.schema(), &batches)?.columns().iter().enumerate()
        {
            std::fs::write(format!("{out}{position}"), &*numbers(column).to_data().buffers()[0])?;
        }
    }
    Ok(reply)
}

fn numbers(column: &ArrayRef) -> &ArrayRef {
    column.as_fixed_size_list_opt().map_or(column, |lists| numbers(lists.values()))
}

fn load(database: &Database, table: &Request) -> Result<()> {
    let column = |column: Request| -> Result<(String, ArrayRef)> {
        let values: ArrayRef = match column.text("dtype")? {
            "int64" => Arc::new(Int64Array::from(column.values::<i64>("file")?)),
            "float64" => Arc::new(Float64Array::from(column.values::<f64>("file")?)),
            _ => Arc::new(Float32Array::from(column.values::<f32>("file")?)),
        };
        let item = Arc::new(Field::new_list_field(DataType::Float32, true));
        let values = match column.size("width") {
            Ok(width) => {
                Arc::new(FixedSizeListArray::try_new(item, width.try_into()?, values, None)?)
            }
            Err(_) => values,
        };
        Ok((column.text("name")?.into(), values))
    };
    let rows =
        RecordBatch::try_from_iter(table.list("columns").map(column).collect::<Result<Vec<_>>>()?)?;
    let name = table.text("name")?;
    database.sql_blocking(
        &format!("CREATE OR REPLACE TABLE {name} ({})", table.text("definition")?),
        &[],
    )?;
    database.append(name, [rows])?;
    Ok(())
}
