//! A disk that fails on cue, and that records what a loss of power would leave after each step.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use core_db::{Disk, Step};
use proptest::prelude::Rng;
use proptest::test_runner::TestRng;
use tempfile::TempDir;

use crate::support::seeded;

/// The files of a database with their bytes, and its folders.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Image(BTreeMap<PathBuf, Option<Vec<u8>>>);

impl Image {
    pub fn restore(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (path, bytes) in &self.0 {
            let path = folder.path().join(path);
            bytes
                .as_ref()
                .map_or_else(|| fs::create_dir(&path), |bytes| fs::write(&path, bytes))
                .unwrap();
        }
        folder
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The step does nothing.
    Refused,
    /// The step happens but reports an error. A sync then has made nothing durable.
    Unreported,
    /// This step and all after it are refused.
    Lasting,
    /// This step and all later writes find no room.
    Full,
}

pub struct FaultyDisk(Mutex<State>);

struct State {
    root: PathBuf,
    synced_bytes: HashMap<PathBuf, Vec<u8>>,
    /// The names in each folder, and whether each is a folder.
    synced_names: HashMap<PathBuf, Vec<(PathBuf, bool)>>,
    /// The steps that are left before the fault.
    cue: Option<(usize, Fault)>,
    struck: Option<Fault>,
    images: BTreeSet<Image>,
    random: TestRng,
}

impl std::fmt::Debug for FaultyDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FaultyDisk")
    }
}

impl FaultyDisk {
    /// What `root` holds already is durable.
    pub fn new(root: &Path) -> Self {
        let mut state = State {
            root: root.into(),
            synced_bytes: HashMap::new(),
            synced_names: HashMap::new(),
            cue: None,
            struck: None,
            images: BTreeSet::new(),
            random: seeded(0),
        };
        state.sync_all(root);
        Self(Mutex::new(state))
    }

    pub fn fail_after(&self, steps: usize, fault: Fault) {
        self.0.lock().unwrap().cue = Some((steps, fault));
    }

    /// Makes the disk work again, and says whether the fault was reached.
    pub fn repair(&self) -> bool {
        let mut state = self.0.lock().unwrap();
        state.cue = None;
        state.struck.take().is_some()
    }

    /// What a crash could have left at any time since the last call.
    pub fn take_images(&self) -> BTreeSet<Image> {
        let mut state = self.0.lock().unwrap();
        state.record_images();
        std::mem::take(&mut state.images)
    }
}

impl Disk for FaultyDisk {
    fn take(&self, step: Step<'_>, action: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        let mut state = self.0.lock().unwrap();
        let fault = state.fault_at(step);
        match (step, fault) {
            (_, Some(Fault::Full)) => return Err(io::ErrorKind::StorageFull.into()),
            (Step::Sync(path), None) => action().map(|()| state.sync(path))?,
            (_, None | Some(Fault::Unreported)) => action()?,
            _ => {}
        }
        match (step, fault) {
            (Step::Rename(from, to), None | Some(Fault::Unreported)) => {
                let bytes = state.synced_bytes.get(from).cloned().unwrap_or_default();
                state.synced_bytes.insert(to.into(), bytes);
            }
            // As it opens, sled syncs all of its files but this one.
            (Step::Write(path), _) if path.join("conf").exists() => {
                let files = names_in(path).into_iter().filter(|(file, _)| !file.ends_with("conf"));
                files.for_each(|(file, _)| state.sync(&file));
            }
            _ => {}
        }
        state.record_images();
        fault.map_or(Ok(()), |_| Err(io::Error::other("an injected fault")))
    }
}

impl State {
    fn fault_at(&mut self, step: Step<'_>) -> Option<Fault> {
        match (self.struck, step, &mut self.cue) {
            (Some(Fault::Lasting), ..) | (Some(Fault::Full), Step::Write(_), _) => self.struck,
            (Some(_), ..) | (_, Step::Remove(_), _) | (.., None) => None,
            (None, _, Some((0, fault))) => Some(*self.struck.insert(*fault)),
            (None, _, Some((steps, _))) => {
                *steps -= 1;
                None
            }
        }
    }

    fn sync(&mut self, path: &Path) {
        if path.is_dir() {
            self.synced_names.insert(path.into(), names_in(path));
        } else {
            self.synced_bytes.insert(path.into(), fs::read(path).unwrap());
        }
    }

    fn sync_all(&mut self, path: &Path) {
        self.sync(path);
        if path.is_dir() {
            names_in(path).iter().for_each(|(inner, _)| self.sync_all(inner));
        }
    }

    /// Once with nothing that was not synced, and once with a random half of it.
    fn record_images(&mut self) {
        for chance in [0.0, 0.5] {
            let mut image = Image::default();
            self.add_folder(&self.root.clone(), chance, &mut image);
            self.images.insert(image);
        }
    }

    fn add_folder(&mut self, folder: &Path, chance: f64, image: &mut Image) {
        let names = match self.random.random_bool(chance) && folder.exists() {
            true => names_in(folder),
            false => self.synced_names.get(folder).cloned().unwrap_or_default(),
        };
        for (path, is_folder) in names.into_iter().filter(|(path, _)| !path.ends_with("reserve")) {
            let bytes = (!is_folder).then(|| {
                let written =
                    self.random.random_bool(chance).then(|| fs::read(&path).ok()).flatten();
                written.or_else(|| self.synced_bytes.get(&path).cloned()).unwrap_or_default()
            });
            image.0.insert(path.strip_prefix(&self.root).unwrap().into(), bytes);
            if is_folder {
                self.add_folder(&path, chance, image);
            }
        }
    }
}

fn names_in(folder: &Path) -> Vec<(PathBuf, bool)> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut names: Vec<_> = paths.map(|path| (path.clone(), path.is_dir())).collect();
    names.sort();
    names
}
