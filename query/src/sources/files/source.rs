//! The bytes of a file or of an object, for the readers that block.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use futures::{StreamExt, TryStreamExt};
use object_store::{GetOptions, GetRange, ObjectStoreExt};

use super::fault;
use crate::compat::files::url_of;
use crate::runtime::{is_remote, new_store};

/// How many of the network's chunks are fetched ahead of the reader.
const CHUNKS_AHEAD: usize = 64;
/// The reader sets the pace of a download, so only each wait for the server has a limit.
const NO_TIMEOUT: &str = "1year";
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) trait Source: Read + Seek + Send {}

impl<T: Read + Seek + Send> Source for T {}

pub(super) fn open(path: &Path) -> Result<Box<dyn Source>> {
    let Some(location) = path.to_str().filter(|it| is_remote(it)) else {
        return Ok(Box::new(File::open(path).map_err(|cause| fault(path, cause))?));
    };
    let url = ListingTableUrl::parse(url_of(location)?)?;
    Ok(Box::new(Download { url, position: 0, chunk: Bytes::new(), chunks: None }))
}

/// An object, which streams from wherever it was last sought.
struct Download {
    url: ListingTableUrl,
    position: u64,
    chunk: Bytes,
    /// From the object's end on, each is `None`.
    chunks: Option<Receiver<Result<Option<Bytes>>>>,
}

/// Runs `work` on a thread and a runtime of its own. The caller's may have no other thread to wait on.
fn in_own_runtime<T: Send + 'static>(
    work: impl AsyncFnOnce(&SyncSender<Result<T>>) -> Result<()> + Send + 'static,
) -> io::Result<Receiver<Result<T>>> {
    let (sender, receiver) = sync_channel(CHUNKS_AHEAD);
    std::thread::Builder::new().spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        if let Err(cause) = runtime.map_err(Into::into).and_then(|it| it.block_on(work(&sender))) {
            // A reader that has gone needs no answer.
            let _ = sender.send(Err(cause));
        }
    })?;
    Ok(receiver)
}

async fn in_time<T>(answer: impl Future<Output = object_store::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, answer).await;
    Ok(answer
        .map_err(|_| exec_datafusion_err!("the server has sent nothing for {PATIENCE:?}"))??)
}

fn as_io(cause: DataFusionError) -> io::Error {
    io::Error::other(super::message_of(&cause))
}

impl Read for Download {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let (url, start) = (self.url.clone(), self.position);
            let chunks = match &self.chunks {
                Some(chunks) => chunks,
                None => self.chunks.insert(in_own_runtime(async move |sender| {
                    let options = GetOptions {
                        range: (start > 0).then_some(GetRange::Offset(start)),
                        ..Default::default()
                    };
                    let store = new_store(url.get_url(), NO_TIMEOUT)?;
                    let mut chunks =
                        in_time(store.get_opts(url.prefix(), options)).await?.into_stream().fuse();
                    while sender.send(Ok(in_time(chunks.try_next()).await?)).is_ok() {}
                    Ok(())
                })?),
            };
            let Some(chunk) = chunks.recv().map_err(io::Error::other)?.map_err(as_io)? else {
                return Ok(0);
            };
            self.chunk = chunk;
        }
        let len = out.len().min(self.chunk.len());
        out[..len].copy_from_slice(&self.chunk.split_to(len));
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Download {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let url = self.url.clone();
        let position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
            SeekFrom::End(step) => {
                let size = in_own_runtime(async move |sender| {
                    let store = new_store(url.get_url(), NO_TIMEOUT)?;
                    let _ = sender.send(Ok(in_time(store.head(url.prefix())).await?.size));
                    Ok(())
                });
                size?.recv().map_err(io::Error::other)?.map_err(as_io)?.saturating_add_signed(step)
            }
        };
        if position != self.position {
            (self.position, self.chunk, self.chunks) = (position, Bytes::new(), None);
        }
        Ok(position)
    }
}
