//! A disk that another program keeps full, and one that reports errors only to the writer.
#![cfg(unix)]

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use core_db::{Catalog, Disk, Step};
use gemmdb::Database;
use query::{Engine, Session};
use tokio::runtime::Runtime;

use crate::support::query;

/// Fails each write that makes `folder` grow past `room`.
#[derive(Debug)]
struct FullDisk {
    folder: PathBuf,
    room: u64,
}

impl Disk for FullDisk {
    fn take(&self, step: Step<'_>, action: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let before = used_by(&self.folder);
        action()?;
        let excess = used_by(&self.folder).saturating_sub(self.room.max(before));
        if excess == 0 {
            return Ok(());
        }
        // What sled wrote past the room stays, so that later steps find even less.
        if let Step::Write(path) = step
            && path.ends_with("reserve")
        {
            let file = fs::File::options().write(true).open(path)?;
            file.set_len(file.metadata()?.len().saturating_sub(excess))?;
        }
        Err(io::ErrorKind::StorageFull.into())
    }
}

fn used_by(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| used_by(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| 512 * file.blocks()),
    }
}

/// Opens the database in `folder` on `disk`, runs `sql`, and closes it.
fn run_on(disk: impl Disk + 'static, folder: &Path, sql: &str) -> Result<(), String> {
    let catalog = Catalog::open_on(Arc::new(disk), folder).unwrap();
    let session = Session::new(Engine::new(catalog, Default::default())).unwrap();
    let mut script = session.script(sql, Vec::new()).unwrap();
    let outcome = Runtime::new().unwrap().block_on(session.run_next(&mut script));
    outcome.map(drop).map_err(|cause| cause.to_string())
}

#[test]
fn a_full_disk_never_locks_its_owner_out() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    query(&Database::open(folder).unwrap(), "CREATE TABLE a (n INT); CREATE TABLE b (n INT)");
    let full = || FullDisk { folder: folder.into(), room: used_by(folder) };
    run_on(full(), folder, "SELECT * FROM a").unwrap();
    for sql in ["CREATE TABLE c AS FROM range(200000)", "INSERT INTO a SELECT * FROM range(9000)"] {
        assert!(run_on(full(), folder, sql).unwrap_err().contains("no storage space"), "{sql}");
    }
    run_on(full(), folder, "DROP TABLE a").unwrap();
    assert_eq!(gemmdb::check(folder).unwrap().tables, 1);
}

/// Hides a segment while it is synced, so that it cannot be opened anew.
#[derive(Debug)]
struct Elusive;

impl Disk for Elusive {
    fn take(&self, step: Step<'_>, action: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        match step {
            Step::Sync(path) if path.extension().is_some_and(|it| it == "arrows") => {
                let hidden = path.with_extension("hidden");
                fs::rename(path, &hidden)?;
                action().and(fs::rename(hidden, path))
            }
            _ => action(),
        }
    }
}

#[test]
fn a_segment_is_synced_through_the_descriptor_that_wrote_it() {
    let folder = tempfile::tempdir().unwrap();
    run_on(Elusive, folder.path(), "CREATE TABLE t AS SELECT * FROM range(200000)").unwrap();
    assert_eq!(query(&Database::open(&folder).unwrap(), "SELECT max(value) FROM t"), ["199999"]);
}
