//! The operator's settings: which addresses may be dialled, and by what way.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use stint_core::address::Reachable;
use stint_wire::network::GatewaySettings;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::destinations::{Destinations, Verdict};
use crate::error::{GatewayError, Result};
use crate::namespace::routes;
use crate::refusal::Refused;

const LONGEST_PROXY_ANSWER: usize = 16 << 10;

#[derive(Default)]
pub struct Upstream {
    pub resolver: Option<SocketAddr>,
    pub proxy: Option<Proxy>,
    destinations: Destinations,
}

impl Upstream {
    pub fn new(settings: &GatewaySettings) -> Result<Self> {
        let endpoint = |text: &String| {
            text.parse().map_err(|_| {
                GatewayError::Invalid(format!("{text:?} is not an address and port, as IP:PORT"))
            })
        };
        let proxy = |url: &str| {
            Proxy::parse(url).ok_or_else(|| {
                GatewayError::Invalid("the proxy's URL is not like http://USER:PASSWORD@HOST:PORT".to_owned())
            })
        };
        Ok(Self {
            resolver: settings.dns.as_ref().map(endpoint).transpose()?,
            proxy: settings.proxy.as_deref().map(proxy).transpose()?,
            destinations: Destinations {
                reachable: Reachable::parse(&settings.reachable)
                    .map_err(|bad| GatewayError::Invalid(bad.to_string()))?,
                api: settings.api.iter().map(endpoint).collect::<Result<_>>()?,
            },
        })
    }

    /// The proxy to use, if any. What only the operator has opened is dialled directly.
    pub fn way_to(&self, address: Ipv4Addr, port: u16) -> Result<Option<&Proxy>, Refused> {
        let inward = self.check(address, port, routes::is_local(address.into())?)?;
        Ok(self.proxy.as_ref().filter(|_| !inward))
    }

    /// `Ok(true)` for a permitted address that is not on the internet at large.
    fn check(&self, address: Ipv4Addr, port: u16, is_local: bool) -> Result<bool, Refused> {
        match self.destinations.judge(address.into(), port, is_local) {
            Verdict::Public => Ok(false),
            Verdict::Opened => Ok(true),
            Verdict::Api => Err(Refused::Api),
            Verdict::Closed => Err(Refused::NotPublic(address)),
        }
    }
}

pub struct Proxy {
    /// `host:port`.
    pub endpoint: String,
    authorization: String,
}

impl Proxy {
    fn parse(url: &str) -> Option<Self> {
        let url: http::Uri = url.parse().ok()?;
        let authority = url.authority().filter(|_| matches!(url.scheme_str(), None | Some("http")))?;
        let authorization = authority.as_str().rsplit_once('@').map_or_else(String::new, |(login, _)| {
            let login: Vec<u8> = percent_encoding::percent_decode_str(login).collect();
            format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login))
        });
        Some(Self {
            endpoint: format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80)),
            authorization,
        })
    }

    pub async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect(&self.endpoint).await?;
        let request =
            format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{}\r\n", self.authorization);
        stream.write_all(request.as_bytes()).await?;
        // A byte at a time, because what follows the answer is the destination's.
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") && answer.len() < LONGEST_PROXY_ANSWER {
            answer.push(stream.read_u8().await?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(&answer), response.code) {
            (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(stream),
            (_, Some(status)) => Err(io::Error::other(format!("the upstream proxy answered {status}"))),
            _ => Err(io::Error::other("the upstream proxy does not speak HTTP")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inward_addresses_open_only_when_listed_and_the_api_never() {
        let (reachable, api) = (vec!["10.1.0.0/16".into(), "0.0.0.0/8".into()], vec!["0.0.0.0:7420".into()]);
        let upstream =
            Upstream::new(&GatewaySettings { reachable, api, ..GatewaySettings::default() }).unwrap();
        let check = |address: &str, port, is_local| {
            upstream.check(address.parse().unwrap(), port, is_local).map_err(|refused| refused.code())
        };
        assert_eq!(check("11.0.0.1", 7420, false), Ok(false));
        assert_eq!(check("10.1.0.1", 80, true), Ok(true));
        for (address, port, is_local) in [
            ("11.0.0.1", 80, true),
            ("10.2.0.1", 80, false),
            ("169.254.169.254", 80, false),
            ("127.0.0.1", 80, true),
            ("0.0.0.0", 80, true),
            ("10.1.0.1", 7420, true),
        ] {
            assert_eq!(check(address, port, is_local), Err("address-not-public"), "{address}");
        }
    }
}
