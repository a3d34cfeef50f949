use std::fmt;
use std::str::FromStr;

use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use url::{Host, Url};

/// Where a worker listens.
#[derive(Debug, Clone)]
pub(super) struct Address {
    /// As the user wrote it.
    text: String,
    pub url: Url,
}

impl FromStr for Address {
    type Err = DataFusionError;

    /// Without a scheme, TLS is used unless the host is this machine.
    fn from_str(text: &str) -> Result<Self> {
        if text.contains('@') {
            return plan_err!("a worker's address has no password; set GEMMDB_CLUSTER_TOKEN");
        }
        let invalid = || plan_datafusion_err!("a worker's address is host:port, not {text:?}");
        let (scheme, place) = text.split_once("://").unwrap_or(("", text));
        let (host, port) = place.trim_end_matches('/').rsplit_once(':').ok_or_else(invalid)?;
        let (host, port) =
            Host::parse(host).ok().zip(port.parse::<u16>().ok()).ok_or_else(invalid)?;
        let is_loopback = match &host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        };
        let scheme = match scheme {
            "" if is_loopback => "http",
            "" => "https",
            "http" | "https" => scheme,
            _ => return Err(invalid()),
        };
        let url = Url::parse(&format!("{scheme}://{host}:{port}")).map_err(|_| invalid())?;
        Ok(Self { text: text.into(), url })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_leaves_this_machine_in_the_clear_only_on_request() {
        let scheme = |text: &str| text.parse::<Address>().map(|it| it.url.scheme().to_owned()).ok();
        for text in ["localhost:1", "127.0.0.2:1", "[::1]:1", "http://gpu.example:1"] {
            assert_eq!(scheme(text).as_deref(), Some("http"), "{text}");
        }
        for text in ["gpu.example:1", "192.0.2.1:1", "localhost.example:1", "https://localhost:1"] {
            assert_eq!(scheme(text).as_deref(), Some("https"), "{text}");
        }
        for text in ["gpu", "gpu:", ":1", "gpu:70000", "ftp://gpu:1", "gpu:1/path", "a:b@gpu:1"] {
            assert_eq!(scheme(text), None, "{text}");
        }
    }
}
