//! The files that a path, a folder or a pattern means.

use std::path::{Path, PathBuf};

use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::listing::helpers::parse_partitions_for_path;
use datafusion::execution::SessionState;
use object_store::ObjectMeta;

use super::{Format, Options, fault, message_of};
use crate::compat::files::{files_meant, locate, url_in};
use crate::runtime::is_remote;

pub(super) struct Listed {
    pub path: PathBuf,
    /// From the folders such as `month=1` on the way to it.
    pub partitions: Vec<(String, String)>,
}

impl Listed {
    /// The columns that come from its path, with their values.
    pub fn constants(&self, options: &Options) -> Vec<(String, String)> {
        let partitions = self.partitions.iter().filter(|_| !options.ignores_partitions).cloned();
        let own = || ("filename".into(), self.path.display().to_string());
        partitions.chain(options.adds_filename.then(own)).collect()
    }
}

/// Whether `name` is neither a folder nor a pattern. A file on a disk must also exist.
pub(super) fn is_one_file(name: &str) -> bool {
    match is_remote(name) {
        true => {
            Path::new(name).extension().is_some()
                && locate(name).is_ok_and(|it| !it.is_collection())
        }
        false => Path::new(name).is_file(),
    }
}

/// `None` if `name` can be no path.
pub(super) fn url_for(name: &str) -> Result<Option<ListingTableUrl>> {
    // An object store has no folders to look at, so a name without an extension is taken for one.
    let is_folder = name.starts_with("s3://")
        && !name.ends_with(['/', '*'])
        && Path::new(name).extension().is_none();
    match locate(&if is_folder { format!("{name}/") } else { name.into() }) {
        Err(_) if !is_remote(name) => Ok(None),
        other => other.map(Some),
    }
}

/// In the order of their paths. Of a folder's files, those count that have the `format`, or else
/// the first format that is found there.
pub(super) async fn list(
    state: &SessionState,
    name: &str,
    format: Option<Format>,
) -> Result<Vec<Listed>> {
    let itself = || vec![Listed { path: name.into(), partitions: Vec::new() }];
    let url = match url_for(name)? {
        _ if is_one_file(name) => return Ok(itself()),
        Some(url) if url.is_collection() && ["file", "s3"].contains(&url.scheme()) => url,
        _ if is_remote(name) => return Ok(itself()),
        _ => return Ok(Vec::new()),
    };
    let files = files_meant(state, &url).await;
    let files = files.map_err(|cause| fault(Path::new(name), message_of(&cause)))?;
    let mut files = Vec::from_iter(files.iter().map(|file| listed(name, &url, file)));
    if url.get_glob().is_none() {
        let found = Vec::from_iter(files.iter().filter_map(|file| Format::of(&file.path)));
        match format.or(found.first().copied()) {
            Some(wanted) if found.contains(&wanted) => {
                files.retain(|it| Format::of(&it.path) == Some(wanted))
            }
            _ => files.retain(|it| {
                Format::of(&it.path).is_none_or(|own| {
                    own.is_delimited() && format.is_some_and(Format::is_delimited)
                })
            }),
        }
    }
    Ok(files)
}

fn listed(name: &str, url: &ListingTableUrl, file: &ObjectMeta) -> Listed {
    let local = url::Url::parse(&url_in(url, file)).ok().filter(|it| it.scheme() == "file");
    let path = match local.and_then(|it| it.to_file_path().ok()) {
        Some(path) => {
            let start = std::env::current_dir().ok().filter(|_| Path::new(name).is_relative());
            start.and_then(|it| Some(path.strip_prefix(it).ok()?.to_owned())).unwrap_or(path)
        }
        None => format!("{}{}", url.object_store(), file.location).into(),
    };
    let mut folders = Vec::from_iter(url.strip_prefix(&file.location).into_iter().flatten());
    folders.pop();
    let names = Vec::from_iter(folders.iter().map_while(|it| Some(it.split_once('=')?.0)));
    let values = parse_partitions_for_path(url, &file.location, names.iter().copied());
    let partitions = names.iter().zip(values.into_iter().flatten());
    Listed {
        path,
        partitions: partitions.map(|(name, it)| (name.to_string(), it.into())).collect(),
    }
}
