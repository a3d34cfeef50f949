//! Runs each `.slt` script in `tests/scripts` and `tests/compat` in every [`Way`]: the plain one in
//! memory, the others on disk. `GEMMDB_SCRIPT` keeps to those whose path contains it.
//!
//! A script may use the labels `plain`, `cpu` and `gpu`. Its query `KERNELS` lists the operations
//! that ran since the last one, and fails if any ran on the wrong device.

use std::path::{Path, PathBuf};

use gemmdb::Database;
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::support::{Way, cells, query};

const MOST_FAILURES_SHOWN: usize = 10;

struct Connection {
    database: Database,
    way: Way,
    decisions_seen: usize,
}

impl DB for Connection {
    type Error = gemmdb::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> gemmdb::Result<DBOutput<DefaultColumnType>> {
        if sql == "KERNELS" {
            let decisions = self.database.decisions().split_off(self.decisions_seen);
            self.decisions_seen += decisions.len();
            assert!(
                decisions.iter().all(|it| it.device == self.way.device()
                    || it.reason == "there is nothing to compute"
                    || it.reason == "the GPU takes one system at a time"),
                "{decisions:#?}"
            );
            let rows = decisions.iter().map(|decision| {
                vec![format!("{} {} {}", decision.op, decision.dtype, decision.shape)]
            });
            return Ok(DBOutput::Rows { types: Vec::new(), rows: rows.collect() });
        }
        Ok(DBOutput::Rows {
            types: Vec::new(),
            rows: cells(&self.database.sql_blocking(sql, &[])?.collect_blocking()?),
        })
    }
}

fn run(script: &Path, way: Way) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let mut runner = Runner::new(|| async {
        let database =
            if way == Way::Plain { Database::in_memory()? } else { Database::open(&folder)? };
        query(&database, &way.settings());
        Ok(Connection { database, way, decisions_seen: 0 })
    });
    runner.add_label(&format!("{way:?}").to_lowercase());
    let records = sqllogictest::parse_file(script).unwrap().into_iter();
    let failures = records.filter_map(|record| runner.run(record).err()).take(MOST_FAILURES_SHOWN);
    let failures: Vec<_> = failures.map(|it| format!("{way:?}: {}", it.display(false))).collect();
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")) }
}

pub fn scripts_in(folder: &str) -> Vec<PathBuf> {
    let wanted = std::env::var("GEMMDB_SCRIPT").unwrap_or_default();
    let paths = Path::new(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().contains(&wanted)).collect()
}

#[test]
fn every_script_gives_its_answers_in_every_way() {
    let scripts = [scripts_in("tests/scripts"), scripts_in("tests/compat")].concat();
    assert!(!scripts.is_empty());
    let ways = Way::available(&Database::in_memory().unwrap());
    let failures: Vec<_> = scripts
        .iter()
        .filter_map(|script| ways.iter().find_map(|&way| run(script, way).err()))
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
