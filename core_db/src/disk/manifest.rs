//! One version of a table as another process can open it, committed or not: the place and the checksum
//! of each chunk that is in a file, and the values of the others.

use std::io;
use std::path::{Path, PathBuf};

use arrow_buffer::Buffer;
use serde::{Deserialize, Serialize};

use super::Folder;
use super::changes::Changes;
use super::records::{Record, Records, to_json};
use crate::{Error, Result, Table};

/// A line of JSON, which the values follow.
#[derive(Serialize, Deserialize)]
struct Manifest {
    folder: Option<PathBuf>,
    records: Vec<(u64, Record)>,
}

impl Table {
    /// The folder of its files, if it has any.
    pub fn folder(&self) -> Option<&Path> {
        self.stored().flat_map(|segment| segment.files()).next().map(|file| file.folder())
    }

    /// The size of the chunks that are in no file, and so go into a manifest whole.
    pub fn unfiled_bytes(&self) -> usize {
        let chunks = self.stored().flat_map(|segment| segment.chunks());
        chunks.filter(|chunk| chunk.place().is_none()).map(|chunk| chunk.bytes()).sum()
    }

    /// It holds for as long as this table lives, which keeps the files.
    pub fn manifest(&self) -> Result<Vec<u8>> {
        let Records { numbered: records, values } = Records::of_table(self)?;
        let line = to_json(&Manifest { folder: self.folder().map(Into::into), records })?;
        Ok([&line[..], b"\n", &values].concat())
    }

    /// Opens the table of a [`manifest`](Self::manifest), if `admit` accepts its folder and each of its files.
    /// The chunks that `known` tables have stay the same, and with them all that was derived from them.
    pub fn from_manifest<'a>(
        manifest: &[u8],
        known: impl Iterator<Item = &'a Self>,
        admit: impl Fn(&Path) -> io::Result<()>,
    ) -> Result<Self> {
        let admit = |path: &Path| admit(path).map_err(Error::io("read", path));
        let mut parts = manifest.splitn(2, |&byte| byte == b'\n');
        let Manifest { folder, records } = serde_json::from_slice(parts.next().unwrap_or_default())
            .map_err(|cause| Error::damaged(Path::new("a manifest"), cause))?;
        let known = known.filter(|table| table.folder() == folder.as_deref());
        let open = |path| admit(path).and_then(|()| Folder::read_only(path));
        let values = Buffer::from_slice_ref(parts.next().unwrap_or_default());
        let table = Changes::table(
            records,
            &values,
            folder.as_deref().map(open).transpose()?.as_ref(),
            known,
        )?;
        for file in table.stored().flat_map(|segment| segment.files()).filter(|it| !it.is_mapped())
        {
            admit(&file.path())?;
            // A file that cannot be mapped is reported to whoever reads it.
            file.hold();
        }
        Ok(table)
    }
}
