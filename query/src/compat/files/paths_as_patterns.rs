//! DataFusion takes every path with `[`, `?` or `*` in it for a pattern, even one that it is to
//! write to. Here a path that exists means itself, and so does the folder that a pattern starts in.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/datasource/src/url.rs>

use std::path::{Path, is_separator};

use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::object_store::ObjectMeta;
use url::Url;

use super::{files_at, sources};
use crate::runtime::is_remote;

/// The one file or folder that `location` spells, in a form that DataFusion takes for no pattern.
pub(crate) fn url_of(location: &str) -> Result<String> {
    if let Some((bucket, key)) =
        location.strip_prefix("s3://").map(|it| it.split_once('/').unwrap_or((it, "")))
    {
        // A key is text, whatever a URL would make of its `#`, `?` or `%`.
        let mut url = checked(&format!("s3://{bucket}/"))?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.clear().extend(key.split('/'));
        }
        return Ok(url.into());
    } else if location.contains("://") {
        return if is_remote(location) {
            checked(location).map(String::from)
        } else {
            Ok(location.into())
        };
    }
    let url = std::path::absolute(location).ok().and_then(|path| {
        let is_folder = path.is_dir() || location.ends_with(is_separator);
        if is_folder { Url::from_directory_path(path) } else { Url::from_file_path(path) }.ok()
    });
    url.map(String::from).ok_or_else(|| exec_datafusion_err!("{location:?} is not a path"))
}

/// An object store would drop a password and a query. Either may be a secret, so no error repeats the URL.
fn checked(location: &str) -> Result<Url> {
    match Url::parse(location) {
        Ok(url)
            if url.username().is_empty() && url.password().is_none() && url.query().is_none() =>
        {
            Ok(url)
        }
        Ok(_) => plan_err!(
            "a URL cannot have a user, a password or a query; for S3, set the AWS_* variables"
        ),
        Err(cause) => plan_err!("a URL is not valid: {cause}"),
    }
}

/// The files that `location` names.
pub(crate) fn locate(location: &str) -> Result<ListingTableUrl> {
    let exists = |path: &str| Path::new(path).exists();
    let mut folder_ends = location.rmatch_indices(is_separator).map(|(at, _)| at + 1);
    let known = folder_ends.find(|&end| exists(&location[..end])).unwrap_or(0);
    let wildcard = location[known..].find(['*', '?', '[']).filter(|_| {
        !exists(location)
            && !location.ends_with(is_separator)
            && (location.starts_with("s3://") || !location.contains("://"))
    });
    let Some(wildcard) = wildcard else { return ListingTableUrl::parse(url_of(location)?) };
    let start = location[..known + wildcard].rfind(is_separator).map_or(0, |at| at + 1);
    let (folder, pattern) = location.split_at(start);
    ListingTableUrl::parse(url_of(if folder.is_empty() { "./" } else { folder })?)?
        .with_glob(pattern)
}

/// What an external table must be given, in place of `location`, to read the files of [`locate`].
pub(crate) async fn locations_for(state: &SessionState, location: &str) -> Result<Vec<String>> {
    let url = match &sources(state, locate(location)?).await?[..] {
        [only] => only.clone(),
        files => return Ok(files.iter().map(|it| it.to_string()).collect()),
    };
    if ListingTableUrl::parse(location).is_ok_and(|parsed| parsed == url) {
        return Ok(vec![location.into()]);
    }
    // An external table knows its files by their extension, and can add to its folder.
    if url.is_collection() && Path::new(location).is_dir() {
        return Ok(vec![url_of(location)?]);
    }
    if url.get_glob().is_none() {
        return Ok(vec![url.to_string()]);
    }
    // No text gives DataFusion a pattern within a folder that itself looks like one.
    Ok(files_at(state, &url).await?.iter().map(|file| url_in(&url, file)).collect())
}

/// The address of a `file` that was found at `url`.
pub(crate) fn url_in(url: &ListingTableUrl, file: &ObjectMeta) -> String {
    let mut own = url.get_url().clone();
    if let Ok(mut segments) = own.path_segments_mut() {
        segments.clear().extend(file.location.parts());
    }
    own.into()
}
