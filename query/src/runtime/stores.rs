//! The object stores behind `s3://` and `https://`, each made at its first use.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use object_store::ClientConfigKey::Timeout;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::http::HttpBuilder;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use parking_lot::Mutex;
use url::{Position, Url};

const SCHEMES: [&str; 3] = ["s3://", "https://", "http://"];
/// `object_store` would try for three minutes before it said that an endpoint is wrong.
const RETRIES: usize = 4;

pub(crate) fn is_remote(location: &str) -> bool {
    SCHEMES.iter().any(|scheme| location.starts_with(scheme))
}

/// A store, with the `AWS_*` variables that it was made from. A program may change those.
type Made = (Vec<(OsString, OsString)>, Arc<dyn ObjectStore>);

#[derive(Default)]
pub(super) struct Stores {
    local: DefaultObjectStoreRegistry,
    remote: Mutex<HashMap<String, Made>>,
}

impl ObjectStoreRegistry for Stores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.local.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if url.scheme() == "file" {
            return self.local.get_store(url);
        }
        let variables =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"));
        let (variables, root) = (Vec::from_iter(variables), &url[..Position::BeforePath]);
        let mut remote = self.remote.lock();
        if let Some((_, store)) = remote.get(root).filter(|(own, _)| *own == variables) {
            return Ok(store.clone());
        }
        let store = new_store(url, std::env::var("AWS_TIMEOUT").as_deref().unwrap_or("30s"))?;
        remote.insert(root.into(), (variables, store.clone()));
        Ok(store)
    }
}

/// It leaves out the variables, which hold secrets.
impl std::fmt::Debug for Stores {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}

/// A store for the bucket or the host of `url`. The `timeout` is for a whole request, with its body.
pub(crate) fn new_store(url: &Url, timeout: &str) -> Result<Arc<dyn ObjectStore>> {
    let (root, retry) =
        (&url[..Position::BeforePath], RetryConfig { max_retries: RETRIES, ..Default::default() });
    match url.scheme() {
        "s3" => Ok(Arc::new(
            for_s3(AmazonS3Builder::from_env())
                .with_config(Key::Client(Timeout), timeout)
                .with_url(root)
                .with_retry(retry)
                .build()?,
        )),
        scheme @ ("https" | "http") => {
            let options = ClientOptions::new()
                .with_config(Timeout, timeout)
                .with_allow_http(scheme == "http");
            Ok(Arc::new(
                HttpBuilder::new()
                    .with_url(root)
                    .with_client_options(options)
                    .with_retry(retry)
                    .build()?,
            ))
        }
        other => plan_err!("{other}:// is not supported; a URL starts with s3:// or https://"),
    }
}

/// Without any source of credentials, requests go unsigned. `object_store` would ask a cloud's metadata address.
fn for_s3(builder: AmazonS3Builder) -> AmazonS3Builder {
    let sources = [
        Key::AccessKeyId,
        Key::SecretAccessKey,
        Key::MetadataEndpoint,
        Key::ContainerCredentialsRelativeUri,
    ];
    let pairs = [
        [Key::WebIdentityTokenFile, Key::RoleArn],
        [Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    ];
    let value = |key: &Key| builder.get_config_value(key);
    let is_set = |key: &Key| value(key).is_some();
    let has_credentials =
        sources.iter().any(is_set) || pairs.iter().any(|it| it.iter().all(is_set));
    let is_plain = [Key::S3Endpoint, Key::Endpoint]
        .iter()
        .find_map(value)
        .is_some_and(|it| it.starts_with("http://"));
    let builder = if has_credentials { builder } else { builder.with_skip_signature(true) };
    if is_plain { builder.with_allow_http(true) } else { builder }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metadata_address_is_asked_only_on_request() {
        let is_unsigned = |keys: &[Key]| {
            let builder =
                keys.iter().fold(AmazonS3Builder::new(), |it, key| it.with_config(*key, "x"));
            for_s3(builder).get_config_value(&Key::SkipSignature).unwrap() == "true"
        };
        assert!(is_unsigned(&[]) && is_unsigned(&[Key::Endpoint]) && is_unsigned(&[Key::RoleArn]));
        assert!(!is_unsigned(&[Key::MetadataEndpoint]) && !is_unsigned(&[Key::AccessKeyId]));
    }
}
