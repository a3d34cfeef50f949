//! What a worker may read.

use std::io;
use std::path::{Path, PathBuf};

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::local::LocalFileSystem;

use crate::compat::files::url_of;
use crate::runtime::is_remote;
use crate::sources::files::ParquetFiles;

const OUTSIDE: &str = "it is outside what this worker was started with; add --allow";

#[derive(Debug)]
pub(super) struct Allowed {
    /// Without symbolic links.
    folders: Vec<PathBuf>,
    urls: Vec<ListingTableUrl>,
}

impl Allowed {
    pub fn new(places: &[String]) -> Result<Self> {
        let (urls, folders): (Vec<_>, Vec<_>) = places.iter().partition(|place| is_remote(place));
        let folder = |place: &String| {
            Path::new(place)
                .canonicalize()
                .map_err(|cause| exec_datafusion_err!("cannot allow {place}: {cause}"))
        };
        Ok(Self {
            folders: folders.into_iter().map(folder).collect::<Result<_>>()?,
            urls: urls
                .into_iter()
                .map(|it| ListingTableUrl::parse(url_of(it)?))
                .collect::<Result<_>>()?,
        })
    }

    /// Of a path outside, it does not even tell whether that exists.
    pub fn admit(&self, path: &Path) -> io::Result<()> {
        let nearest = path.ancestors().find_map(|it| it.canonicalize().ok());
        match nearest.is_some_and(|real| self.folders.iter().any(|folder| real.starts_with(folder)))
        {
            true => path.metadata().map(drop),
            false => Err(io::Error::other(OUTSIDE)),
        }
    }

    pub fn admit_files(&self, ParquetFiles { store, files, .. }: &ParquetFiles) -> Result<()> {
        for location in files.iter().map(|file| file.path()) {
            let is_beneath = |url: &ListingTableUrl| {
                url.object_store() == *store && location.prefix_matches(url.prefix())
            };
            if *store == ObjectStoreUrl::local_filesystem() {
                let path = LocalFileSystem::new().path_to_filesystem(location)?;
                self.admit(&path).map_err(|cause| {
                    exec_datafusion_err!("cannot read {}: {cause}", path.display())
                })?;
            } else if !self.urls.iter().any(is_beneath) {
                return exec_err!("cannot read {store}{location}: {OUTSIDE}");
            }
        }
        Ok(())
    }
}
