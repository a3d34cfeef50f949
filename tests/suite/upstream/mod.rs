//! Each repair in `query/src/compat` is still needed: DataFusion alone has the fault.
//!
//! A repair has a script of its name in `tests/compat`, which gemmdb passes and DataFusion must
//! fail. Where a script cannot show the fault, it has a function of its name in this folder.

mod files;
mod optimizer;
mod resources;
mod syntax;

use std::path::Path;

use gemmdb::datafusion::common::DataFusionError;
use gemmdb::datafusion::prelude::{SessionConfig, SessionContext};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner, TestErrorKind};
use tokio::runtime::Runtime;

use crate::scripts::scripts_in;
use crate::support::{cells, files_in};

/// DataFusion with no repair.
pub struct Upstream {
    pub context: SessionContext,
    pub runtime: Runtime,
}

impl Upstream {
    pub fn new() -> Self {
        let config = SessionConfig::new().with_target_partitions(2);
        let context = SessionContext::new_with_config(config).enable_url_table();
        Self { context, runtime: Runtime::new().unwrap() }
    }

    pub fn query(&self, sql: &str) -> Result<Vec<Vec<String>>, DataFusionError> {
        let batches = async { self.context.sql(sql).await?.collect().await };
        Ok(cells(&self.runtime.block_on(batches)?))
    }
}

impl DB for Upstream {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        Ok(DBOutput::Rows { types: Vec::new(), rows: self.query(sql)? })
    }
}

#[test]
fn datafusion_alone_fails_each_script() {
    let complaint = |script: &Path| {
        let outcome = Runner::new(|| async { Ok(Upstream::new()) }).run_file(script);
        match outcome.map_err(|failure| failure.kind()) {
            Ok(()) => Some(format!("DataFusion passes {script:?}: delete its repair")),
            Err(TestErrorKind::Fail { sql, err, .. }) if sql.starts_with("CREATE") => {
                Some(format!("{script:?} fails before it shows the fault: {err}"))
            }
            Err(TestErrorKind::ErrorMismatch { err, .. }) => {
                Some(format!("in {script:?}, DataFusion only words an error otherwise: {err}"))
            }
            Err(_) => None,
        }
    };
    let complaints: Vec<_> =
        scripts_in("tests/compat").iter().filter_map(|script| complaint(script)).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn each_repair_has_a_link_and_a_test() {
    let tests = files_in(Path::new("tests/suite/upstream")).into_values().flatten().collect();
    let tests = String::from_utf8(tests).unwrap();
    for (path, source) in files_in(Path::new("query/src/compat")) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        if name == "mod" {
            continue;
        }
        let has_script = Path::new("tests/compat").join(name).with_extension("slt").exists();
        assert!(has_script || tests.contains(&format!("fn {name}(")), "{path:?} has no test");
        let source = String::from_utf8(source).unwrap();
        assert!(source.contains("https://github.com/apache/"), "{path:?} has no upstream link");
    }
}
