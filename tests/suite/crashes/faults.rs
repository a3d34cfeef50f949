//! Fails each step of each statement in turn, and cuts the power after every step.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use core_db::Catalog;
use query::{Engine, Session};
use tokio::runtime::Runtime;

use super::disk::{Fault, FaultyDisk, Image};
use super::model::Model;
use crate::support::{files_in, folder_of, seeded};

const FAULTS: [Fault; 4] = [Fault::Refused, Fault::Unreported, Fault::Lasting, Fault::Full];

struct Trial<'a> {
    path: &'a Path,
    disk: Arc<FaultyDisk>,
    runtime: Runtime,
    faults_met: usize,
    /// What each image of this statement has opened as. Most come up many times.
    reopened: BTreeMap<Image, Model>,
    /// It shares nothing with the writer but the folder, as if it were another process.
    reader: Option<(Catalog, Model)>,
}

impl Trial<'_> {
    /// Opens the database, after an attempt that fails at each step.
    fn open(&mut self, model: &Model, fault: Fault) -> Session {
        for steps in 0.. {
            self.disk.fail_after(steps, fault);
            let opened = Catalog::open_on(self.disk.clone(), self.path);
            let has_struck = self.disk.repair();
            self.assert_reopens_as(&[model], "an open");
            if !has_struck {
                return Session::new(Engine::new(opened.unwrap(), Default::default())).unwrap();
            }
            self.faults_met += 1;
        }
        unreachable!()
    }

    /// Runs `sql`, after an attempt that fails at each step.
    fn run(&mut self, session: &Session, sql: &str, [before, after]: [&Model; 2], fault: Fault) {
        let mut is_in_doubt = false;
        self.reopened.clear();
        for steps in 0.. {
            self.disk.fail_after(steps, fault);
            let outcome = self.execute(session, sql);
            let has_struck = self.disk.repair();
            let occasion = format!("{sql}, {fault:?} at step {steps}");
            self.assert_reopens_as(&[before, after], &occasion);
            let live = Model::of(&session.engine().catalog().snapshot());
            self.assert_reader_follows(&live, !has_struck && before != after, &occasion);
            let Err(message) = outcome else {
                assert_eq!(&live, after, "{occasion}");
                return self.assert_reopens_as(&[after], &occasion);
            };
            assert!(
                has_struck
                    && (message.contains("injected") || message.contains("no storage space")),
                "{message}"
            );
            assert_eq!(&live, before, "{occasion}");
            is_in_doubt |= message.contains("may reopen with this one");
            if !is_in_doubt {
                self.assert_reopens_as(&[before], &occasion);
            }
            if session.is_in_transaction() {
                self.execute(session, "ROLLBACK").unwrap();
            }
            self.faults_met += 1;
        }
    }

    /// A reader sees the last commit, or after a fault perhaps still the one that it saw. Its old snapshot stays whole.
    fn assert_reader_follows(&mut self, live: &Model, must_be_level: bool, occasion: &str) {
        let open = || (Catalog::open_read_only(self.path).unwrap(), live.clone());
        let (reader, seen) = self.reader.get_or_insert_with(open);
        let old = reader.snapshot();
        reader.refresh().unwrap_or_else(|cause| panic!("{occasion}: {cause}"));
        let found = Model::of(&reader.snapshot());
        assert!(
            found == *live || !must_be_level && found == *seen,
            "{occasion}: the reader has {found:?}"
        );
        assert_eq!(Model::of(&old), std::mem::replace(seen, found), "{occasion}");
    }

    fn execute(&self, session: &Session, sql: &str) -> Result<(), String> {
        let mut script = session.script(sql, Vec::new()).unwrap();
        while !script.is_finished() {
            self.runtime
                .block_on(session.run_next(&mut script))
                .map_err(|cause| cause.to_string())?;
        }
        Ok(())
    }

    fn assert_reopens_as(&mut self, allowed: &[&Model], occasion: &str) {
        for image in self.disk.take_images() {
            let found = self.reopened.entry(image).or_insert_with_key(|image| {
                let folder = image.restore();
                let catalog = Catalog::open(folder.path());
                Model::of(&catalog.unwrap_or_else(|cause| panic!("{occasion}: {cause}")).snapshot())
            });
            assert!(allowed.contains(&&*found), "{occasion}: {found:?} is none of {allowed:?}");
        }
    }
}

fn survives(seed: u8, statements: usize) {
    // Every other seed starts in format 1, which its first write migrates.
    let old = (seed % 2 == 1).then(|| files_in(Path::new("tests/fixtures/format-1")));
    let folder = folder_of(&old.unwrap_or_default());
    let (path, runtime) = (folder.path(), Runtime::new().unwrap());
    let mut model = Catalog::open_read_only(path)
        .map_or_else(|_| Model::default(), |it| Model::of(&it.snapshot()));
    let disk = Arc::new(FaultyDisk::new(path));
    let (mut trial, mut random) = (
        Trial { path, disk, runtime, faults_met: 0, reopened: BTreeMap::new(), reader: None },
        seeded(seed),
    );
    let mut faults = FAULTS.into_iter().cycle().skip(usize::from(seed) / 2);
    for round in 0..2 {
        let session = trial.open(&model, faults.next().unwrap());
        // With one partition, each attempt takes the same steps.
        trial.execute(&session, "SET datafusion.execution.target_partitions = 1").unwrap();
        for statement in 0..statements / 2 {
            let before = model.clone();
            let sql = if (round, statement) == (0, 1) {
                model.large_step()
            } else {
                model.step(&mut random)
            };
            trial.run(&session, &sql, [&before, &model], faults.next().unwrap());
        }
    }
    assert!(trial.faults_met > statements, "only {} faults were met", trial.faults_met);

    // Nothing is left over from the failures.
    let catalog = Catalog::open(path).unwrap();
    let mut empty = catalog.snapshot();
    empty.remove(&core_db::Name::default());
    catalog.commit(&catalog.snapshot(), empty).unwrap();
    assert_eq!(path.join("segments").read_dir().unwrap().count(), 0);
    assert_eq!(
        path.read_dir().unwrap().flatten().filter(|entry| entry.path().join("db").exists()).count(),
        1
    );
}

#[test]
fn random_statements_survive_a_fault_at_every_step() {
    let seeds = std::env::var("GEMMDB_FAULT_SEEDS").map_or(2, |count| count.parse().unwrap());
    let (next, threads) = (AtomicUsize::new(0), std::thread::available_parallelism().unwrap());
    std::thread::scope(|scope| {
        for _ in 0..threads.get() {
            scope.spawn(|| {
                let own = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                own.take_while(|&seed| seed < seeds).for_each(|seed| survives(seed as u8, 16));
            });
        }
    });
}

#[test]
fn indexes_survive_a_fault_at_every_step() {
    let [folder, twin] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (path, runtime, twin) =
        (folder.path(), Runtime::new().unwrap(), Catalog::open(twin.path()).unwrap());
    let (disk, twin) = (
        Arc::new(FaultyDisk::new(path)),
        Session::new(Engine::new(twin, Default::default())).unwrap(),
    );
    let mut trial =
        Trial { path, disk, runtime, faults_met: 0, reopened: BTreeMap::new(), reader: None };
    let (session, mut model) = (trial.open(&Model::default(), Fault::Refused), Model::default());
    let rows = |ids| {
        format!(
            "SELECT id, repeat('word ', 15) || id AS body, v FROM ({})",
            crate::indexes::clustered(ids, 0)
        )
    };
    let statements = [
        &format!("CREATE TABLE docs AS {}", rows(0..1600)),
        "CREATE INDEX near ON docs USING ivf (v) WITH (lists = 2)",
        "CREATE INDEX words ON docs USING text (body)",
        "CHECKPOINT",
        "DELETE FROM docs WHERE id % 3 = 0",
        "DROP INDEX near",
        "CHECKPOINT",
    ];
    for (sql, fault) in statements.into_iter().zip(FAULTS.into_iter().cycle()) {
        trial.execute(&twin, sql).unwrap();
        let before = std::mem::replace(&mut model, Model::of(&twin.engine().catalog().snapshot()));
        trial.run(&session, sql, [&before, &model], fault);
    }
    assert!(trial.faults_met > 20, "only {} faults were met", trial.faults_met);
}
