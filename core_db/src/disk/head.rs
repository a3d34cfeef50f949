//! The one file that is overwritten: the format, the catalog in use, and the last commit.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use super::{Folder, Step};
use crate::{Error, Result};

/// The version of the format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u64 = 1;
/// The file fits the smallest sector, so a disk writes it whole or not at all.
const SECTOR_BYTES: u64 = 512;
const FORMAT_LABEL: &str = "gemmdb format ";

#[derive(Debug, Clone, Copy)]
pub(super) struct Head {
    pub catalog: u64,
    pub commit: u64,
}

impl Head {
    /// Reads the first line alone, which is all that every format shares.
    pub fn check_format(path: &Path) -> Result<()> {
        let database = path.parent().unwrap_or(path).into();
        match number_after(FORMAT_LABEL, &text_of(path)?) {
            Some(version) if version > FORMAT_VERSION => {
                Err(Error::NewerFormat { path: database, version })
            }
            Some(_) => Ok(()),
            None => Err(Error::damaged(path, "it names no gemmdb format, if this is a database")),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = text_of(path)?;
        let numbers = number_after("catalog ", &text).zip(number_after("commit ", &text));
        numbers
            .map(|(catalog, commit)| Self { catalog, commit })
            .filter(|head| head.text() == text)
            .ok_or_else(|| Error::damaged(path, "its checksum does not match"))
    }

    pub fn write(self, folder: &Folder, path: &Path) -> Result<()> {
        let file = folder.take(Step::Write(path), || {
            let mut file = File::options().write(true).open(path)?;
            file.write_all(self.text().as_bytes()).map(|()| file)
        })?;
        folder.sync_written(path, &file)
    }

    /// Always of one length, so that a new one covers the old.
    fn text(self) -> String {
        let Self { catalog, commit } = self;
        let text =
            format!("{FORMAT_LABEL}{FORMAT_VERSION}\ncatalog {catalog:020}\ncommit {commit:020}\n");
        format!("{text}crc32 {:08x}\n", crc32fast::hash(text.as_bytes()))
    }
}

fn text_of(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SECTOR_BYTES).read_to_end(&mut bytes))
        .map_err(Error::io("read", path))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn number_after(label: &str, text: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok())
}
