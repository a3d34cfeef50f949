use std::fmt::Debug;
use std::io;
use std::path::Path;

/// One change to a database's files.
#[derive(Debug, Clone, Copy)]
pub enum Step<'a> {
    /// Creates or writes a file or folder.
    Write(&'a Path),
    /// Makes the bytes of a file, or the names in a folder, durable.
    Sync(&'a Path),
    /// Gives the first the name of the second.
    Rename(&'a Path, &'a Path),
    /// Removes a file or folder.
    Remove(&'a Path),
}

impl<'a> Step<'a> {
    pub(super) fn verb_and_path(self) -> (&'static str, &'a Path) {
        match self {
            Self::Write(path) => ("write", path),
            Self::Sync(path) => ("sync", path),
            Self::Rename(path, _) => ("rename", path),
            Self::Remove(path) => ("remove", path),
        }
    }
}

/// Every [`Step`] passes through this, so that a test can fail it or cut the power at it.
pub trait Disk: Debug + Send + Sync {
    /// Takes `step` by calling `action`.
    fn take(&self, step: Step<'_>, action: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()>;
}

#[derive(Debug)]
pub(crate) struct RealDisk;

impl Disk for RealDisk {
    fn take(&self, _: Step<'_>, action: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
        action()
    }
}
