//! COPY to a bucket. DataFusion would finish an object even after its query had failed, so the files
//! are written here first.

use std::path::Path;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;

use crate::compat::files::url_of;

/// S3 takes an object in at most 10,000 parts.
const MOST_PARTS: u64 = 9000;
const LEAST_PART_BYTES: u64 = 10 << 20;

/// An object or a folder that is to be written.
pub(super) struct Upload {
    store: Arc<dyn ObjectStore>,
    key: Key,
    /// The files of a folder that is not complete yet.
    files: Vec<Key>,
    open: Option<BufWriter>,
}

impl Upload {
    /// A folder must be empty, as one on a disk must.
    pub async fn to(state: &SessionState, location: &str, is_one_file: bool) -> Result<Self> {
        let url = ListingTableUrl::parse(url_of(location)?)?;
        if url.scheme() != "s3" {
            return plan_err!("COPY writes to a path or to s3://, not to {}://", url.scheme());
        }
        let (store, key) = (state.runtime_env().object_store(&url)?, url.prefix().clone());
        if !is_one_file && store.list(Some(&key)).try_next().await?.is_some() {
            return plan_err!(
                "the folder {location} is not empty, and COPY would add to its rows; \
                 name a new folder, or a file in this one"
            );
        }
        Ok(Self { store, key, files: Vec::new(), open: None })
    }

    /// Sends the file `draft`, or all files of the folder `draft`. If it fails or is dropped, what it sent is removed.
    pub async fn send(mut self, draft: &Path) -> Result<()> {
        let outcome = if draft.is_dir() {
            self.send_folder(draft).await
        } else {
            self.put(draft, self.key.clone()).await
        };
        match outcome {
            Ok(()) => self.files.clear(),
            Err(_) => self.undo().await,
        }
        outcome
    }

    async fn send_folder(&mut self, folder: &Path) -> Result<()> {
        let drafts = LocalFileSystem::new_with_prefix(folder)?;
        for ObjectMeta { location, .. } in drafts.list(None).try_collect::<Vec<_>>().await? {
            let key = Key::from_iter(self.key.parts().chain(location.parts()));
            self.files.push(key.clone());
            self.put(&drafts.path_to_filesystem(&location)?, key).await?;
        }
        Ok(())
    }

    /// An object appears whole, or not at all.
    async fn put(&mut self, file: &Path, key: Key) -> Result<()> {
        let mut file = tokio::fs::File::open(file).await?;
        let part_bytes = LEAST_PART_BYTES.max(file.metadata().await?.len() / MOST_PARTS);
        let object = BufWriter::with_capacity(self.store.clone(), key, part_bytes as usize);
        tokio::io::copy(&mut file, self.open.insert(object)).await?;
        // Once it shuts down, it must not be aborted.
        if let Some(mut object) = self.open.take() {
            object.shutdown().await?;
        }
        Ok(())
    }

    /// Its own failures are left out: the one to report came first.
    fn undo(&mut self) -> impl Future<Output = ()> + use<> {
        let (store, files, open) =
            (self.store.clone(), std::mem::take(&mut self.files), self.open.take());
        async move {
            if let Some(mut object) = open {
                let _ = object.abort().await;
            }
            for key in files {
                let _ = store.delete(&key).await;
            }
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(self.undo());
        }
    }
}
