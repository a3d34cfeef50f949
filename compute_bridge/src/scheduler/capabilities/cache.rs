//! The capability matrix on disk, as JSON.

use std::io;
use std::path::Path;

use super::Capabilities;
use crate::backend::CacheFile;
use crate::ops::kernel_shaders;

#[derive(Debug)]
pub(crate) struct Cache(CacheFile);

impl Cache {
    /// It goes by all that the measurements depend on but the adapter, which is known only once it is open.
    pub fn new(folder: &Path, threads: usize) -> Self {
        let shaders = String::from_iter(kernel_shaders());
        let fingerprint = format!(
            "{}, {threads} threads, gemmdb {}{}, shaders {:08x}",
            platform::cpu_name(),
            env!("CARGO_PKG_VERSION"),
            if cfg!(debug_assertions) { " (debug)" } else { "" },
            crc32fast::hash(shaders.as_bytes()),
        );
        Self(CacheFile::new(folder, ("capabilities", "txt"), fingerprint))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn load(&self) -> Option<Capabilities> {
        serde_json::from_slice(&self.0.load()?).ok()
    }

    pub fn save(&self, capabilities: &Capabilities) -> io::Result<()> {
        self.0.save(&serde_json::to_vec(capabilities)?)
    }
}
