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
        Ok(Self { store, key })
    }

    /// Sends the file `draft`, or all files of the folder `draft`. If one fails, the others are removed.
    pub async fn send(&self, draft: &Path) -> Result<()> {
        if draft.is_dir() {
            self.send_folder(draft).await
        } else {
            self.put(draft, self.key.clone()).await
        }
    }

    async fn send_folder(&self, folder: &Path) -> Result<()> {
        let (drafts, mut sent) = (LocalFileSystem::new_with_prefix(folder)?, Vec::new());
        for ObjectMeta { location, .. } in drafts.list(None).try_collect::<Vec<_>>().await? {
            let key = Key::from_iter(self.key.parts().chain(location.parts()));
            if let Err(cause) = self.put(&drafts.path_to_filesystem(&location)?, key.clone()).await
            {
                for key in &sent {
                    // The failure to report is the first.
                    let _ = self.store.delete(key).await;
                }
                return Err(cause);
            }
            sent.push(key);
        }
        Ok(())
    }

    /// An object appears whole, or not at all.
    async fn put(&self, file: &Path, key: Key) -> Result<()> {
        let mut file = tokio::fs::File::open(file).await?;
        let part_bytes = LEAST_PART_BYTES.max(file.metadata().await?.len() / MOST_PARTS);
        let mut object = BufWriter::with_capacity(self.store.clone(), key, part_bytes as usize);
        if let Err(cause) = tokio::io::copy(&mut file, &mut object).await {
            let _ = object.abort().await;
            return Err(cause.into());
        }
        Ok(object.shutdown().await?)
    }
}
