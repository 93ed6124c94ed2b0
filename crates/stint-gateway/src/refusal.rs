//! Why a look-up or a connection did not go through, and how a guest is told.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use http::StatusCode;
use stint_core::network::Denial;
use stint_wire::network::TrafficLimit;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::greeting::Protocol;
use crate::relay;

pub const HEADER: &str = "X-Runtime-Egress";
/// For the guest's first bytes, which show how to answer, and again for it to read the answer.
const PATIENCE: Duration = Duration::from_secs(1);
/// A fatal `access_denied`.
const TLS_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("This sandbox's network is off. Turn it on in its network rules.")]
    InternetOff,
    #[error(
        "The network rules do not allow this destination. Add it to `allow`; the key's policy must permit it too."
    )]
    NotAllowed,
    #[error(
        "The network rules deny this destination. Remove it from `deny`; the key's policy must permit it too."
    )]
    Denied,
    #[error("The request names {0}, which the network rules do not allow.")]
    Fronted(String),
    #[error(
        "This port is always closed: mail, telnet, Windows sharing and IRC. Use the service's HTTPS API."
    )]
    ForbiddenPort,
    #[error(
        "{0} is not public, or is the host's own. The operator can open it with the network-reachable setting."
    )]
    NotPublic(Ipv4Addr),
    #[error("Stint's own API is closed to sandboxes.")]
    Api,
    #[error("The sandbox has reached its daily traffic cap. Wait for the next 24-hour window.")]
    DailyCap,
    #[error("Further traffic would pass a spending limit. Raise the limit or add credit.")]
    SpendingLimit,
    #[error("The server has not funded more traffic. Try again once it is running.")]
    Unfunded,
    #[error("The sandbox has too many connections open. Close some.")]
    TooManyConnections,
    #[error("No such name exists, or it has no IPv4 address.")]
    NoSuchName,
    #[error("The look-up failed: {0}. The operator can name a resolver with the network-dns setting.")]
    LookUpFailed(String),
    #[error("The destination could not be reached: {0}.")]
    Unreachable(String),
    #[error("This host has a secret, and {0}.")]
    Secret(&'static str),
    #[error("This host has a secret, and TLS failed: {0}.")]
    Tls(String),
    #[error("The gateway failed: {0}.")]
    Internal(String),
}

impl Refused {
    pub fn code(&self) -> &'static str {
        self.kind().0
    }

    pub fn status(&self) -> StatusCode {
        self.kind().1
    }

    fn kind(&self) -> (&'static str, StatusCode) {
        match self {
            Self::InternetOff => ("internet-off", StatusCode::FORBIDDEN),
            Self::NotAllowed | Self::Denied | Self::Fronted(_) => ("rule-not-allowed", StatusCode::FORBIDDEN),
            Self::ForbiddenPort => ("port-forbidden", StatusCode::FORBIDDEN),
            Self::NotPublic(_) | Self::Api => ("address-not-public", StatusCode::FORBIDDEN),
            Self::Secret(_) => ("secret-refused", StatusCode::FORBIDDEN),
            Self::DailyCap => ("quota-exhausted", StatusCode::TOO_MANY_REQUESTS),
            Self::SpendingLimit => ("spending-limit-reached", StatusCode::TOO_MANY_REQUESTS),
            Self::Unfunded => ("traffic-unfunded", StatusCode::TOO_MANY_REQUESTS),
            Self::TooManyConnections => ("too-many-connections", StatusCode::TOO_MANY_REQUESTS),
            Self::NoSuchName => ("name-not-found", StatusCode::BAD_GATEWAY),
            Self::LookUpFailed(_) => ("look-up-failed", StatusCode::BAD_GATEWAY),
            Self::Unreachable(_) => ("unreachable", StatusCode::BAD_GATEWAY),
            Self::Tls(_) => ("tls-failed", StatusCode::BAD_GATEWAY),
            Self::Internal(_) => ("gateway-failed", StatusCode::BAD_GATEWAY),
        }
    }

    pub fn page(&self) -> String {
        format!("Stint's gateway did not pass this request on. {self}\n")
    }

    /// A page for HTTP and an alert for TLS. Anything else can only be reset.
    pub fn answer_to(&self, first_bytes: &[u8]) -> Option<Vec<u8>> {
        match Protocol::of(first_bytes) {
            Protocol::Http => {
                let (page, status, code) = (self.page(), self.status(), self.code());
                let length = page.len();
                let response = format!(
                    "HTTP/1.1 {status}\r\n{HEADER}: {code}\r\nContent-Type: text/plain; charset=utf-8\r\n\
                     Content-Length: {length}\r\nConnection: close\r\n\r\n{page}"
                );
                Some(response.into_bytes())
            }
            Protocol::Tls => Some(TLS_ALERT.to_vec()),
            Protocol::Other => None,
        }
    }

    pub async fn tell(&self, mut guest: TcpStream) -> io::Result<()> {
        let mut start = [0; 16];
        let length = timeout(PATIENCE, guest.peek(&mut start)).await??;
        let Some(answer) = self.answer_to(&start[..length]) else { return Ok(()) };
        guest.write_all(&answer).await?;
        guest.shutdown().await?;
        relay::close_gently(&guest);
        // Closing with bytes unread would reset the connection under a guest that is still sending.
        timeout(PATIENCE, tokio::io::copy(&mut guest.take(1 << 20), &mut tokio::io::sink())).await?.map(drop)
    }
}

impl From<Denial> for Refused {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::ForbiddenPort => Self::ForbiddenPort,
            Denial::InternetOff => Self::InternetOff,
            Denial::Denied => Self::Denied,
            Denial::NotAllowed => Self::NotAllowed,
        }
    }
}

impl From<TrafficLimit> for Refused {
    fn from(limit: TrafficLimit) -> Self {
        match limit {
            TrafficLimit::DailyCap => Self::DailyCap,
            TrafficLimit::SpendingLimit => Self::SpendingLimit,
        }
    }
}

impl From<io::Error> for Refused {
    fn from(error: io::Error) -> Self {
        Self::Internal(error.to_string())
    }
}
