//! The capability matrix on disk: a line with a checksum, and JSON.

use crate::ops::kernel_shaders;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Capabilities;

#[derive(Debug)]
pub(crate) struct Cache {
    pub path: PathBuf,
    /// All that the measurements depend on but the adapter, which is known only once it is open.
    fingerprint: String,
}

impl Cache {
    pub fn new(folder: &Path, threads: usize) -> Self {
        let shaders = String::from_iter(kernel_shaders());
        let fingerprint = format!(
            "{}, {threads} threads, gemmdb {}{}, shaders {:08x}",
            platform::cpu_name(),
            env!("CARGO_PKG_VERSION"),
            if cfg!(debug_assertions) { " (debug)" } else { "" },
            crc32fast::hash(shaders.as_bytes()),
        );
        let name = format!("capabilities-{:08x}.txt", crc32fast::hash(fingerprint.as_bytes()));
        Self { path: folder.join(name), fingerprint }
    }

    /// `None` if the file is missing, damaged or about something else.
    pub fn load(&self) -> Option<Capabilities> {
        let text = std::fs::read_to_string(&self.path).ok()?;
        let (heading, json) = text.split_once('\n')?;
        (heading == self.heading(json)).then(|| serde_json::from_str(json).ok())?
    }

    /// Other processes see the old file or the new one.
    pub fn save(&self, capabilities: &Capabilities) -> io::Result<()> {
        let folder = self.path.parent().unwrap_or(&self.path);
        std::fs::create_dir_all(folder)?;
        let json = serde_json::to_string(capabilities)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(format!("{}\n{json}", self.heading(&json)).as_bytes())?;
        Ok(draft.persist(&self.path).map(drop)?)
    }

    fn heading(&self, json: &str) -> String {
        format!("{}, crc32 {:08x}", self.fingerprint, crc32fast::hash(json.as_bytes()))
    }
}
