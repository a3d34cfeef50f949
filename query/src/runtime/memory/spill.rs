//! The files that sorts and groupings spill to.
//!
//! They have no name, so a process that is killed leaves none behind. They are read on the thread
//! that asks: DataFusion's own would start one for each open file, and an rlimit counts its stack.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};
use parking_lot::Mutex;

const READ_BYTES: usize = 128 << 10;

pub(super) fn disk() -> DiskManagerBuilder {
    DiskManagerBuilder::default().with_temp_file_factory(Arc::new(TemporaryFolder))
}

fn failure(cause: io::Error) -> DataFusionError {
    let folder = std::env::temp_dir();
    exec_datafusion_err!("cannot spill to {}: {cause}; TMPDIR names the folder", folder.display())
}

struct TemporaryFolder;

impl TempFileFactory for TemporaryFolder {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        let file = tempfile::tempfile().map_err(failure)?;
        Ok(Arc::new(Cursor { file: Arc::new(Mutex::new(file)), position: 0 }))
    }
}

/// One of the readers and writers of a file.
#[derive(Clone)]
struct Cursor {
    file: Arc<Mutex<File>>,
    position: u64,
}

impl Cursor {
    /// `transfer` gives the number of bytes that it has read or written.
    fn advance(&mut self, transfer: impl FnOnce(&File) -> io::Result<usize>) -> Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.position)).map_err(failure)?;
        let bytes = transfer(&file).map_err(failure)?;
        self.position += bytes as u64;
        Ok(bytes)
    }

    fn next_block(&mut self) -> Result<Option<Bytes>> {
        let mut block = Vec::with_capacity(READ_BYTES);
        let bytes = self.advance(|file| file.take(READ_BYTES as u64).read_to_end(&mut block))?;
        Ok((bytes > 0).then(|| block.into()))
    }
}

impl SpillFile for Cursor {
    fn size(&self) -> Option<u64> {
        Some(self.file.lock().metadata().ok()?.len())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let mut cursor = self.clone();
        Ok(Box::pin(stream::iter(std::iter::from_fn(move || cursor.next_block().transpose()))))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Cursor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.advance(|mut file| file.write(bytes)).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Cursor {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
