//! A file in the cache folder: a line with a checksum, and then its contents.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub(crate) struct CacheFile {
    pub path: PathBuf,
    /// All that the contents depend on.
    fingerprint: String,
}

impl CacheFile {
    pub fn new(folder: &Path, (stem, extension): (&str, &str), fingerprint: String) -> Self {
        let name = format!("{stem}-{:08x}.{extension}", crc32fast::hash(fingerprint.as_bytes()));
        Self { path: folder.join(name), fingerprint }
    }

    /// `None` if the file is missing, damaged or about something else.
    pub fn load(&self) -> Option<Vec<u8>> {
        let mut heading = std::fs::read(&self.path).ok()?;
        let contents = heading.split_off(heading.iter().position(|&byte| byte == b'\n')? + 1);
        (heading == self.heading(&contents).as_bytes()).then_some(contents)
    }

    /// Other processes see the old file or the new one.
    pub fn save(&self, contents: &[u8]) -> io::Result<()> {
        let folder = self.path.parent().unwrap_or(&self.path);
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&[self.heading(contents).as_bytes(), contents].concat())?;
        Ok(draft.persist(&self.path).map(drop)?)
    }

    fn heading(&self, contents: &[u8]) -> String {
        format!("{}, crc32 {:08x}\n", self.fingerprint, crc32fast::hash(contents))
    }
}
