//! Where a webhook may point.

use std::net::SocketAddr;
use std::time::Duration;

use stint_core::Refusal;
use stint_core::address::Reachable;
use url::{Host, Url};

const MAX_URL_BYTES: usize = 2_048;
const LOOKUP_TIME: Duration = Duration::from_secs(5);

/// A URL and the checked addresses of its host. Connect to these: a second look-up could answer differently.
#[derive(Debug)]
pub struct Target {
    pub url: Url,
    pub addresses: Vec<SocketAddr>,
}

impl Target {
    pub async fn resolve(url: &str, reachable: &Reachable) -> Result<Self, Refusal> {
        let url = parse(url)?;
        let port = url.port_or_known_default().unwrap_or_default();
        let addresses = match url.host() {
            Some(Host::Ipv4(address)) => vec![(address, port).into()],
            Some(Host::Ipv6(address)) => vec![(address, port).into()],
            Some(Host::Domain(name)) => {
                let found = tokio::time::timeout(LOOKUP_TIME, tokio::net::lookup_host((name, port))).await;
                found.into_iter().flatten().flatten().collect()
            }
            None => Vec::new(),
        };
        Self::permitted(url, addresses, reachable)
    }

    fn permitted(url: Url, mut addresses: Vec<SocketAddr>, reachable: &Reachable) -> Result<Self, Refusal> {
        let encrypted = url.scheme() == "https";
        addresses
            .retain(|address| reachable.opens(address.ip()) || encrypted && reachable.permits(address.ip()));
        if addresses.is_empty() {
            // One answer for every cause, so that a key cannot learn which internal names exist.
            return Err(Refusal::invalid(
                "url",
                "must use https, with a host that resolves to a public address",
            )
            .hint("The operator can open other addresses, and plain http to them, with network-reachable."));
        }
        Ok(Self { url, addresses })
    }
}

fn parse(text: &str) -> Result<Url, Refusal> {
    let url = Url::parse(text).map_err(|error| Refusal::invalid("url", format!("is not a URL: {error}")))?;
    let problem = if url.as_str().len() > MAX_URL_BYTES {
        format!("must be at most {MAX_URL_BYTES} bytes")
    } else if !matches!(url.scheme(), "https" | "http") {
        "must use https".to_owned()
    } else if !url.username().is_empty() || url.password().is_some() {
        "must not hold a user name or password; the signature proves who sent a delivery".to_owned()
    } else {
        return Ok(url);
    };
    Err(Refusal::invalid("url", problem))
}

/// A URL's path and query are often a secret, so records name only this much of it.
pub(crate) fn origin(url: &str) -> Option<String> {
    Url::parse(url).ok().map(|url| url.origin().ascii_serialization())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_permitted_addresses_are_kept_and_plain_http_needs_an_opened_one() {
        let [public, opened, private] =
            ["11.0.0.1:1", "10.1.0.1:1", "10.2.0.1:1"].map(|text| text.parse().unwrap());
        let kept = |url: &str, found: &[SocketAddr]| {
            let target =
                Target::permitted(parse(url).unwrap(), found.to_vec(), &"10.1.0.0/16".parse().unwrap());
            target.map(|target| target.addresses).ok()
        };
        assert_eq!(kept("https://example.com", &[private, public, opened]), Some(vec![public, opened]));
        assert_eq!(kept("http://example.com", &[private, public, opened]), Some(vec![opened]));
        assert_eq!(kept("https://example.com", &[private]), None);
        assert_eq!(kept("http://example.com", &[public]), None);
    }

    #[test]
    fn a_url_is_plain_and_short() {
        assert!(parse("https://example.com/a?b").is_ok());
        let long = format!("https://example.com/{}", "a".repeat(MAX_URL_BYTES));
        for url in ["", "example.com", "ftp://example.com", "https://a:b@example.com", &long] {
            assert!(parse(url).is_err(), "{url}");
        }
    }
}
