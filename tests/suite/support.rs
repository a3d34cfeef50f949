use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use gemmdb::arrow::array::RecordBatch;
use gemmdb::arrow::util::display::{ArrayFormatter, FormatOptions};
use gemmdb::{Database, Device, Value};
use proptest::test_runner::{RngAlgorithm, TestRng};
use tempfile::TempDir;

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

/// The message of a statement that must fail.
pub fn refusal(database: &Database, sql: &str) -> String {
    try_query(database, sql, &[]).expect_err(sql).to_string()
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

/// The standard output, and the one message on standard error, of a run that must fail.
pub fn failure_of(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let messages = stderr.lines().filter(|line| line.starts_with("error: ")).count();
    assert!(
        output.status.code() == Some(1) && stderr.starts_with("error: ") && messages == 1,
        "{stderr}"
    );
    (stdout, stderr)
}

/// Numbers that are the same on every run.
pub fn seeded(seed: u8) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])
}

/// Every file within `folder`, by its path from there.
pub fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        match entry.path().is_dir() {
            true => files.extend(
                files_in(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)),
            ),
            false => files.extend([(name, fs::read(entry.path()).unwrap())]),
        }
    }
    files
}

/// A new folder with `files` in it.
pub fn folder_of(files: &BTreeMap<PathBuf, Vec<u8>>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in files.iter().map(|(path, bytes)| (folder.path().join(path), bytes)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

/// The folder of public data sets, if there is one.
pub fn test_data() -> Option<PathBuf> {
    let folder = std::env::var_os("GEMMDB_TEST_DATA").map(PathBuf::from);
    if folder.is_none() {
        eprintln!("skipping a test on public data: GEMMDB_TEST_DATA is not set");
    }
    folder
}
