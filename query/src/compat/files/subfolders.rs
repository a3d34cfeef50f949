//! DataFusion passes over the files in subfolders without a word, even for `**`, and takes a job's
//! markers and hidden files for data.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/datasource/src/url.rs>, `contains`

use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::object_store::ObjectMeta;
use futures::TryStreamExt;
use glob::MatchOptions;

use super::files_at;
use super::paths_as_patterns::url_in;

/// The files in the folder or of the pattern `url`, in the order of their paths.
pub(crate) async fn files_meant(
    state: &SessionState,
    url: &ListingTableUrl,
) -> Result<Vec<ObjectMeta>> {
    let store = state.runtime_env().object_store(url)?;
    let mut files: Vec<_> = match url.get_glob() {
        // Such a pattern may stand in a home folder, whose whole tree is not to be walked twice.
        Some(pattern) if !pattern.as_str().contains('/') => files_at(state, url).await?,
        _ => store.list(Some(url.prefix())).try_collect().await?,
    };
    files.retain(|file| is_meant(url, file));
    files.sort_by(|a, b| a.location.cmp(&b.location));
    Ok(files)
}

/// What DataFusion must be given to read the files that the folder or the pattern `url` means.
pub(crate) async fn sources(
    state: &SessionState,
    url: ListingTableUrl,
) -> Result<Vec<ListingTableUrl>> {
    if !url.is_collection() || !["file", "s3"].contains(&url.scheme()) {
        return Ok(vec![url]);
    }
    let mut files = files_meant(state, &url).await?;
    let is_columnar =
        |it: &&ObjectMeta| matches!(it.location.extension(), Some("parquet" | "arrow"));
    let Some(first) = files.iter().find(is_columnar).or(files.first()) else {
        return Ok(vec![url]);
    };
    let names = match (url.get_glob(), first.location.extension()) {
        (Some(pattern), _) => pattern.as_str().rsplit('/').next().unwrap_or_default().into(),
        (None, Some(extension)) => format!("*.{}", glob::Pattern::escape(extension)),
        (None, None) => "*".to_owned(),
    };
    let is_named = glob::Pattern::new(&names).ok();
    let matches =
        |file: &ObjectMeta| is_named.as_ref().is_none_or(|it| it.matches(super::name_of(file)));
    files.retain(matches);

    // Only from a folder does DataFusion take partition columns.
    for whole in [url.clone(), url.clone().with_glob(&names)?] {
        let mut seen = files_at(state, &whole).await?;
        seen.sort_by(|a, b| a.location.cmp(&b.location));
        if seen == files {
            return Ok(vec![whole]);
        }
    }
    if files.iter().any(|file| parts(&url, file).iter().rev().skip(1).any(|it| it.contains('='))) {
        return plan_err!(
            "partition folders are read whole: name their folder, and filter with WHERE"
        );
    }
    files.iter().map(|file| ListingTableUrl::parse(url_in(&url, file))).collect()
}

fn parts<'a>(url: &'a ListingTableUrl, file: &'a ObjectMeta) -> Vec<&'a str> {
    url.strip_prefix(&file.location).into_iter().flatten().collect()
}

fn is_meant(url: &ListingTableUrl, file: &ObjectMeta) -> bool {
    let parts = parts(url, file);
    let Some(pattern) = url.get_glob() else {
        return !parts.iter().any(|it| it.starts_with(['.', '_']) && !it.contains('='));
    };
    let as_in_a_shell = MatchOptions {
        case_sensitive: true,
        require_literal_separator: true,
        require_literal_leading_dot: true,
    };
    // A pattern need not spell the partition folders.
    let unpartitioned = parts.iter().copied().filter(|it| !it.contains('=')).collect();
    [unpartitioned, parts]
        .iter()
        .any(|it: &Vec<_>| pattern.matches_with(&it.join("/"), as_in_a_shell))
}
