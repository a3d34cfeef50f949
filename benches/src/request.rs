use std::fs::File;
use std::io::Read;

use bytemuck::Pod;

use crate::Result;

/// A JSON object from `run.py`.
pub struct Request(pub serde_json::Value);

impl Request {
    pub fn text(&self, key: &str) -> Result<&str> {
        Ok(self.0[key].as_str().ok_or_else(|| format!("{key} is not a string"))?)
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        Ok(self.0[key].as_u64().ok_or_else(|| format!("{key} is not a size"))?.try_into()?)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.0[key] == true
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = Self> {
        self.0[key].as_array().into_iter().flatten().cloned().map(Self)
    }

    /// The contents of the file that `key` names.
    pub fn values<T: Pod>(&self, key: &str) -> Result<Vec<T>> {
        let mut file = File::open(self.text(key)?)?;
        let mut values =
            vec![T::zeroed(); usize::try_from(file.metadata()?.len())? / size_of::<T>()];
        file.read_exact(bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
}
