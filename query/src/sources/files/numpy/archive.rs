//! An `.npz` file, which is a zip archive of arrays.

use std::io::Read;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use zip::ZipArchive;
use zip::read::ZipFile;
use zip::result::ZipError;

use super::array::{Array, Header};
use crate::sources::files::source::Source;

pub(super) struct Archive(ZipArchive<Box<dyn Source>>);

impl Archive {
    pub fn new(file: Box<dyn Source>) -> Result<Self> {
        ZipArchive::new(file).map(Self).map_err(damaged)
    }

    pub fn names(&self) -> Vec<String> {
        let names = self.0.file_names().flatten();
        names.filter_map(|name| name.strip_suffix(".npy").map(String::from)).collect()
    }

    pub fn member(&mut self, name: &str) -> Result<ZipFile<'_, Box<dyn Source>>> {
        self.0.by_name(&format!("{name}.npy")).map_err(damaged)
    }

    pub fn header(&mut self, name: &str) -> Result<Header> {
        let member = self.member(name)?;
        let len = member.size();
        Header::read(member, len).map_err(|it| exec_datafusion_err!("{name}: {}", it.message()))
    }

    /// Into a temporary file, since arrays are read side by side, and some not from front to back.
    pub fn unpack(&mut self, name: &str) -> Result<Array> {
        let (header, mut file) = (self.header(name)?, tempfile::tempfile()?);
        let member = self.member(name)?;
        // Only a read past its end checks its checksum.
        let len = member.size().saturating_add(1);
        std::io::copy(&mut member.take(len), &mut file)?;
        Ok(Array::new(header, Box::new(file)))
    }
}

fn damaged(cause: ZipError) -> DataFusionError {
    exec_datafusion_err!("this .npz archive cannot be read: {cause}")
}
