//! The shaders from outside that were kept, one for each operation. Unlike measurements, they outlast a driver.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::ops::REGISTRY;

/// What decisions call such a shader.
pub(crate) const KEPT: &str = "kept";

#[derive(Default)]
pub(crate) struct Shelf {
    folder: Option<PathBuf>,
    pub sources: BTreeMap<&'static str, Arc<str>>,
}

impl Shelf {
    pub fn load(cache_folder: Option<&Path>) -> Self {
        let shelf = Self { folder: cache_folder.map(|it| it.join("shaders")), ..Self::default() };
        let ops = REGISTRY.iter().filter(|op| op.template.is_some());
        let sources = ops.filter_map(|op| {
            Some((op.name, std::fs::read_to_string(shelf.path(op.name)?).ok()?.into()))
        });
        Self { sources: sources.collect(), ..shelf }
    }

    pub fn path(&self, op: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(op).with_extension("wgsl"))
    }

    pub fn put(&mut self, op: &'static str, source: &str) -> io::Result<()> {
        self.folder.iter().try_for_each(std::fs::create_dir_all)?;
        self.path(op).map_or(Ok(()), |path| std::fs::write(path, source))?;
        self.sources.insert(op, source.into());
        Ok(())
    }

    /// Whether there was one.
    pub fn remove(&mut self, op: &str) -> io::Result<bool> {
        let was_kept = self.sources.remove(op).is_some();
        self.path(op).filter(|_| was_kept).map_or(Ok(()), std::fs::remove_file).map(|()| was_kept)
    }
}
