//! Previews: a sandbox's port, served on an origin of its own.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::key::Key;
use crate::settings::within;
use crate::time::{DAY, seconds};
use crate::{Code, Refusal, SandboxId, Timestamp, id_type, policy};

id_type!(PreviewId);

pub const MAX_PER_SANDBOX: usize = 32;
const MAX_EMBED_ORIGINS: usize = 16;
const MIN_TOKEN_SECONDS: u32 = 60;
const MAX_TOKEN_SECONDS: u32 = 604_800;
const MAX_HOST_BYTES: usize = 253;
/// What the longest first label and its dot leave of a host name.
const MAX_DOMAIN_BYTES: usize = MAX_HOST_BYTES - 39;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub sandbox: SandboxId,
    pub port: u16,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub id: PreviewId,
    pub address: Address,
    /// What the key asked for. [`Preview::is_public`] says what holds.
    pub wants_public: bool,
    /// Empty means that any site may frame it.
    pub embed_origins: Vec<String>,
    /// Tokens are derived from it, so replacing it ends them all.
    pub sealed_secret: String,
    pub created_at: Timestamp,
}

impl Preview {
    /// A policy also binds the previews that are older than it.
    pub fn is_public(&self, owner: &Key) -> bool {
        self.wants_public && may_publish(owner).is_ok()
    }
}

pub fn may_publish(key: &Key) -> Result<(), Refusal> {
    let refusal = || policy::refusal("allow_public_previews", false, "a public preview");
    key.ceilings().allow_public_previews.then_some(()).ok_or_else(refusal)
}

pub fn not_shared(port: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::NotFound, format!("Port {port} of this sandbox has no preview."))
        .hint("Create one, or list the sandbox's previews.")
}

/// When a new token ends: at the earlier of the bounds that are given, or else in a day.
pub fn token_end(ttl: Option<u32>, at: Option<Timestamp>, now: Timestamp) -> Result<Timestamp, Refusal> {
    if at.is_some_and(|at| at <= now) {
        return Err(Refusal::invalid("expiresAt", "must be in the future"));
    }
    let longest: Duration = match (ttl, at) {
        (Some(ttl), _) => seconds(within("ttlSeconds", ttl, MIN_TOKEN_SECONDS..=MAX_TOKEN_SECONDS)?),
        (None, Some(_)) => seconds(MAX_TOKEN_SECONDS),
        (None, None) => DAY,
    };
    Ok(at.map_or(now + longest, |at| at.min(now + longest)))
}

/// These go into a header as they are, so nothing but an origin may pass.
pub fn check_embed_origins(origins: &[String]) -> Result<(), Refusal> {
    let is_origin = |text: &String| {
        let authority = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
        let host = authority.and_then(without_port);
        host.is_some_and(|host| is_host_name(host.strip_prefix("*.").unwrap_or(host)))
    };
    within("the number of embedOrigins", origins.len(), 0..=MAX_EMBED_ORIGINS)?;
    let problem =
        "must hold origins without a path, such as https://app.example.com or https://*.example.com";
    origins.iter().all(is_origin).then_some(()).ok_or_else(|| Refusal::invalid("embedOrigins", problem))
}

fn without_port(authority: &str) -> Option<&str> {
    match authority.split_once(':') {
        Some((host, port)) => parse_port(port).map(|_| host),
        None => Some(authority),
    }
}

/// Only the usual spelling, so that a preview has one origin.
fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|_| !text.starts_with(['0', '+']))
}

fn is_host_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    text.len() <= MAX_HOST_BYTES && text.split('.').all(is_label)
}

/// Where visitors reach the previews.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    domain: String,
    pub https: bool,
    /// Absent for the scheme's own.
    pub port: Option<u16>,
}

impl Site {
    pub fn new(domain: &str, https: bool, port: Option<u16>) -> Result<Self, Refusal> {
        let is_address = domain.rsplit('.').next().is_some_and(|last| last.parse::<u8>().is_ok());
        if domain.len() > MAX_DOMAIN_BYTES || !is_host_name(domain) || is_address {
            let problem = "must be a domain name alone, such as preview.example.com";
            return Err(Refusal::invalid("preview-domain", problem));
        }
        let port = port.filter(|port| *port != if https { 443 } else { 80 });
        Ok(Self { domain: domain.to_ascii_lowercase(), https, port })
    }

    pub fn scheme(&self) -> &'static str {
        if self.https { "https" } else { "http" }
    }

    pub fn origin(&self, Address { sandbox, port }: Address) -> String {
        let public_port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{port}-{}.{}{public_port}", self.scheme(), sandbox.0.simple(), self.domain)
    }

    /// Every preview's origin, as a content policy writes that.
    pub fn any_origin(&self) -> String {
        format!("{}://*.{}:*", self.scheme(), self.domain)
    }

    /// Whether a `Host` begins as a preview's does. Under any domain, such a host is never the API's.
    pub fn claims(host: &str) -> bool {
        host.split('.').next().and_then(parse_label).is_some()
    }

    pub fn address(&self, host: &str) -> Option<Address> {
        let (label, domain) = without_port(host)?.split_once('.')?;
        let domain = domain.strip_suffix('.').unwrap_or(domain);
        parse_label(label).filter(|_| domain.eq_ignore_ascii_case(&self.domain))
    }
}

fn parse_label(label: &str) -> Option<Address> {
    let (port, id) = label.split_once('-').filter(|(_, id)| id.len() == 32)?;
    Some(Address { sandbox: id.parse().ok()?, port: parse_port(port)? })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::T0;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_origin_leads_back_to_its_address_under_its_own_domain_only(id: u128, port in 1..=u16::MAX, public in 1..=u16::MAX) {
            let address = Address { sandbox: uuid::Uuid::from_u128(id).into(), port };
            let site = Site::new("Preview.example.com", true, Some(public)).unwrap();
            let host = site.origin(address).replace("https://", "");
            prop_assert_eq!(site.address(&host.to_uppercase()), Some(address));
            prop_assert!(Site::claims(&host));
            for other in [host.replace(".com", ".com.example.org"), format!("0{host}"), format!("a.{host}"), format!("{host}@a")] {
                prop_assert_eq!(site.address(&other), None);
            }
        }
    }

    #[test]
    fn the_earlier_bound_ends_a_token() {
        let after = |count| T0 + seconds(count);
        assert_eq!(token_end(None, None, T0), Ok(T0 + DAY));
        assert_eq!(token_end(Some(60), Some(after(90)), T0), Ok(after(60)));
        assert_eq!(token_end(Some(60), Some(after(5)), T0), Ok(after(5)));
        assert_eq!(token_end(None, Some(T0 + DAY * 30), T0), Ok(T0 + DAY * 7));
        for (ttl, at) in [(Some(59), None), (Some(604_801), None), (None, Some(T0))] {
            assert!(token_end(ttl, at, T0).is_err());
        }
    }

    #[test]
    fn only_origins_may_embed() {
        let check = |origin: &str| check_embed_origins(&[origin.to_owned()]);
        for origin in ["https://example.com", "https://*.example.com", "http://localhost:3000"] {
            assert_eq!(check(origin), Ok(()));
        }
        for origin in ["*", "https://*", "example.com", "https://a/", "https://a; img-src b", "https://a:1 b"]
        {
            assert!(check(origin).is_err(), "{origin}");
        }
    }
}
