//! What the server tells a host about a sandbox's network, and what the host tells back.

use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

/// The name server for a guest to name.
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 1);
/// Every guest has the same addresses, so that a restored one needs no change.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 2);
/// A guest with a network stack of its own is *wired*: it shares a link with the gateway.
pub const WIRE_PREFIX: u8 = 30;
pub const GATEWAY_MAC: [u8; 6] = [0x02, 0x73, 0x74, 0, 0, 1];
pub const GUEST_MAC: [u8; 6] = [0x02, 0x73, 0x74, 0, 0, 2];
/// Where a wired guest takes calls, from [`GATEWAY_ADDRESS`] alone.
pub const CONTROL_PORT: u16 = 1;
pub const CONTROL_ADDRESS: SocketAddrV4 = SocketAddrV4::new(GUEST_ADDRESS, CONTROL_PORT);
/// In every guest: the host's root certificates and the gateway's own, which secrets need. Read-only.
pub const CA_BUNDLE_PATH: &str = "/dev/stint/ca-bundle.crt";
/// The variables to set to [`CA_BUNDLE_PATH`] in a sandbox that has secrets.
pub const CA_BUNDLE_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
];

/// The default is closed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// Counts changes, so that the server can tell whether the host enforces the latest.
    pub version: u64,
    /// A destination must pass every one of these: the sandbox's own rules, and its key's ceiling.
    pub rules: Vec<Rules>,
    pub secrets: Vec<Secret>,
}

/// As the API has them; `stint_core::network` gives them their meaning.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub internet: bool,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub connect: Vec<String>,
}

/// Lives only in the memory of the server and the host process.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub placeholder: String,
    pub value: String,
    /// Names, or `*.domain`.
    pub hosts: Vec<String>,
    /// If set, this header is always set, to `format` with `{value}` replaced.
    pub header: Option<String>,
    pub format: Option<String>,
    /// If any, the secret is used only on requests that match one.
    pub requests: Vec<RequestRule>,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Secret").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestRule {
    /// Any method if empty.
    pub methods: Vec<String>,
    /// Exact paths, or prefixes that end in `*`.
    pub paths: Vec<String>,
}

/// What a person allows all sandboxes of a host.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewaySettings {
    /// Non-public ranges that rules may reach.
    pub reachable: Vec<String>,
    /// The upstream resolver, as `IP:PORT`; otherwise the host's own.
    pub dns: Option<String>,
    /// An upstream HTTP proxy's URL, which may hold a password.
    pub proxy: Option<String>,
    /// Where Stint's API listens, as `IP:PORT`. These stay closed even inside a reachable range.
    pub api: Vec<String>,
}

impl std::fmt::Debug for GatewaySettings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("GatewaySettings").field("reachable", &self.reachable).finish_non_exhaustive()
    }
}

/// Payload bytes of one boot. Like the other counters they never go back, even if the host process dies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Out through the gateway, or served through a tunnel.
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

/// How many bytes a sandbox may move. The default is none.
///
/// The host sends a report to watchers when half of what a grant added to either bound is used, and when
/// traffic has to wait at a bound. Traffic waits there for a new grant, for 30 s at most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrafficGrant {
    /// A bound on [`Traffic::sent_bytes`].
    pub until_sent_bytes: u64,
    /// A bound on both counters together.
    pub until_total_bytes: u64,
    /// If set, no further grant is coming: at a bound, connections close and new ones are refused.
    pub last: Option<TrafficLimit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrafficLimit {
    DailyCap,
    SpendingLimit,
}

/// One destination and one verdict, with totals over all the attempts that had it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEntry {
    /// A name or an address, as the guest asked for it.
    pub host: String,
    /// Absent for a look-up.
    pub port: Option<u16>,
    /// Why it was refused or failed, as a short code such as `rule-not-allowed`. Absent if it was reached.
    pub refused: Option<String>,
    /// The cause and the remedy, for people.
    pub explanation: Option<String>,
    pub attempts: u64,
    pub traffic: Traffic,
    /// Unix milliseconds.
    pub first_at: i64,
    pub last_at: i64,
}
