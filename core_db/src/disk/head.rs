//! The one file that is overwritten: the format, the catalog in use, and the last commit.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use super::{Folder, Step};
use crate::{Error, Result};

/// The version of the format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u64 = 2;
/// The file fits the smallest sector, so a disk writes it whole or not at all.
const SECTOR_BYTES: u64 = 512;
const FORMAT_LABEL: &str = "gemmdb format ";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Head {
    pub format: u64,
    pub catalog: u64,
    pub commit: u64,
}

impl Head {
    /// Reads the first line alone, which is all that every format shares.
    pub fn check_format(path: &Path) -> Result<()> {
        format_in(path, &text_of(path)?).map(drop)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = text_of(path)?;
        let format = format_in(path, &text)?;
        let numbers = number_after("catalog ", &text).zip(number_after("commit ", &text));
        numbers
            .map(|(catalog, commit)| Self { format, catalog, commit })
            .filter(|head| head.text() == text)
            .ok_or_else(|| Error::damaged(path, "its checksum does not match"))
    }

    /// Format 1 has all its commits in the catalog.
    pub fn has_log(self) -> bool {
        self.format > 1
    }

    /// Gives the file, for a caller that must sync it.
    pub fn write(self, folder: &Folder, path: &Path) -> Result<File> {
        folder.take(Step::Write(path), || {
            let mut file = File::options().write(true).open(path)?;
            file.write_all(self.text().as_bytes()).map(|()| file)
        })
    }

    /// Always of one length, so that a new one covers the old.
    fn text(self) -> String {
        let Self { format, catalog, commit } = self;
        let text = format!("{FORMAT_LABEL}{format}\ncatalog {catalog:020}\ncommit {commit:020}\n");
        format!("{text}crc32 {:08x}\n", crc32fast::hash(text.as_bytes()))
    }
}

fn format_in(path: &Path, text: &str) -> Result<u64> {
    match number_after(FORMAT_LABEL, text) {
        Some(version) if version > FORMAT_VERSION => {
            Err(Error::NewerFormat { path: path.parent().unwrap_or(path).into(), version })
        }
        Some(version) => Ok(version),
        None => Err(Error::damaged(path, "it names no gemmdb format, if this is a database")),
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
