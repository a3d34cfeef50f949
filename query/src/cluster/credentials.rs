//! What each call carries in its headers, which a worker checks before it reads any further.

use datafusion::common::{Result, plan_datafusion_err};
use subtle::ConstantTimeEq;
use tonic::Status;
use tonic::metadata::{MetadataMap, MetadataValue};

/// Its last number rises whenever a message changes its form or its meaning within a release.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+1");
const TOKEN_VARIABLE: &str = "GEMMDB_CLUSTER_TOKEN";
const TOKEN_HEADER: &str = "gemmdb-token-bin";
const VERSION_HEADER: &str = "gemmdb-version";

/// It has no `Debug`, so that the token cannot be printed by mistake.
#[derive(Clone)]
pub(super) struct Credentials {
    pub token: Vec<u8>,
    pub version: &'static str,
}

impl Credentials {
    pub fn from_environment() -> Result<Self> {
        let token = std::env::var_os(TOKEN_VARIABLE).filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| {
            plan_datafusion_err!(
                "{TOKEN_VARIABLE} is not set; give the workers and their users the same secret in it"
            )
        })?;
        Ok(Self { token: token.into_encoded_bytes(), version: VERSION })
    }

    pub fn headers(&self) -> MetadataMap {
        let (mut headers, mut token) = (MetadataMap::new(), MetadataValue::from_bytes(&self.token));
        token.set_sensitive(true);
        headers.insert_bin(TOKEN_HEADER, token);
        headers.insert(VERSION_HEADER, MetadataValue::from_static(self.version));
        headers
    }

    /// Whether a caller with these `headers` may send this worker a plan.
    pub fn admit(&self, headers: &MetadataMap) -> Result<(), Status> {
        let token = headers.get_bin(TOKEN_HEADER).and_then(|it| it.to_bytes().ok());
        if !token.is_some_and(|token| token.ct_eq(&self.token).into()) {
            return Err(Status::unauthenticated(format!("it has another {TOKEN_VARIABLE}")));
        }
        match headers.get(VERSION_HEADER).and_then(|it| it.to_str().ok()) {
            Some(version) if version == self.version => Ok(()),
            other => Err(Status::failed_precondition(format!(
                "it runs gemmdb {}, and this process runs {}; they must be the same",
                self.version,
                other.unwrap_or("another version")
            ))),
        }
    }
}
