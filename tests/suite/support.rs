use std::path::PathBuf;
use std::process::{Command, Output};

use gemmdb::arrow::array::RecordBatch;
use gemmdb::arrow::util::display::{ArrayFormatter, FormatOptions};
use gemmdb::{Database, Device, Value};

/// The three ways in which a query must give one answer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Way {
    Plain,
    Cpu,
    Gpu,
}

impl Way {
    /// All three, less the GPU where there is none and none is required.
    pub fn available(database: &Database) -> Vec<Self> {
        match has_gpu(database.open_gpu()) {
            true => vec![Self::Plain, Self::Cpu, Self::Gpu],
            false => vec![Self::Plain, Self::Cpu],
        }
    }

    pub fn device(self) -> Device {
        if self == Self::Gpu { Device::Gpu } else { Device::Cpu }
    }

    pub fn settings(self) -> String {
        format!(
            "SET compute.lowering = {}; SET compute.device = '{}'",
            self != Self::Plain,
            self.device()
        )
    }
}

pub fn has_gpu<T>(opened: Result<T, impl std::fmt::Display>) -> bool {
    let Err(cause) = opened else { return true };
    assert!(
        std::env::var_os("GEMMDB_REQUIRE_GPU").is_none_or(|value| value != "1"),
        "GEMMDB_REQUIRE_GPU is set, but {cause}"
    );
    eprintln!("skipping GPU checks: {cause}");
    false
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
            .collect();
        rows.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        );
    }
    rows
}

/// Each row's cells, with spaces between them.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    cells(batches).iter().map(|row| row.join(" ")).collect()
}

pub fn try_query(
    database: &Database,
    sql: &str,
    parameters: &[Value],
) -> gemmdb::Result<Vec<String>> {
    Ok(lines(&database.sql_blocking(sql, parameters)?.collect_blocking()?))
}

pub fn query(database: &Database, sql: &str) -> Vec<String> {
    try_query(database, sql, &[]).unwrap_or_else(|failure| panic!("{sql}: {failure}"))
}

/// The built command, or the one in `GEMMDB_BINARY` where the tests were carried to another machine.
pub fn command() -> Command {
    Command::new(std::env::var_os("GEMMDB_BINARY").unwrap_or(env!("CARGO_BIN_EXE_gemmdb").into()))
}

/// The standard output of a run that must succeed in silence.
pub fn stdout_of(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(
        status.success() && stderr.is_empty(),
        "{status}: {}",
        String::from_utf8_lossy(&stderr)
    );
    String::from_utf8(stdout).unwrap()
}

/// The folder of public data sets, if there is one.
pub fn test_data() -> Option<PathBuf> {
    let folder = std::env::var_os("GEMMDB_TEST_DATA").map(PathBuf::from);
    if folder.is_none() {
        eprintln!("skipping a test on public data: GEMMDB_TEST_DATA is not set");
    }
    folder
}
