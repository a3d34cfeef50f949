//! A file that holds room for opening the database and dropping a table, once the disk is full.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{Folder, Step};
use crate::Result;

const NAME: &str = "reserve";
/// An open copies the catalog, and sled fills up the copy's last segment of 512 KiB.
const LEAST_BYTES: u64 = 2 << 20;
/// It grows by this much at a time, so that few commits have to write it.
const STEP_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Reserve {
    path: PathBuf,
    wanted_bytes: u64,
    /// Whether it is known to have that many.
    is_whole: bool,
}

impl Reserve {
    pub fn in_folder(folder: &Path) -> Self {
        Self { path: folder.join(NAME), wanted_bytes: LEAST_BYTES, is_whole: false }
    }

    /// An open and a checkpoint each make a second catalog.
    pub fn allow_for_catalog(&mut self, bytes: u64) {
        let wanted_bytes = LEAST_BYTES + bytes / STEP_BYTES * STEP_BYTES;
        self.is_whole &= wanted_bytes <= self.wanted_bytes;
        self.wanted_bytes = wanted_bytes;
    }

    /// If the disk has less room than is wanted, it keeps what it could get.
    pub fn fill(&mut self, folder: &Folder) -> Result<()> {
        if !self.is_whole {
            let held = fs::metadata(&self.path).map_or(0, |file| file.len());
            if held < self.wanted_bytes {
                folder.take(Step::Write(&self.path), || self.append(self.wanted_bytes - held))?;
            }
            self.is_whole = true;
        }
        Ok(())
    }

    /// Whether there was anything to give up.
    pub fn release(&mut self, folder: &Folder) -> bool {
        self.is_whole = false;
        folder.take(Step::Remove(&self.path), || fs::remove_file(&self.path)).is_ok()
    }

    fn append(&self, bytes: u64) -> io::Result<()> {
        let mut file = File::options().append(true).create(true).open(&self.path)?;
        file.write_all(&vec![0; bytes as usize])
    }
}
