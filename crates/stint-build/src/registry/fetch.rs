//! Requests that the server makes for a key. Every hop is checked, and goes to the checked addresses.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Client, Response};
use stint_core::network::{Destination, Name, RuleSet};
use stint_core::{Code, Refusal};
use stint_gateway::{Destinations, Verdict};
use url::{Host, Url};

use crate::{Body, Result, failed};

const MAX_REDIRECTS: usize = 8;
const CONNECT_TIME: Duration = Duration::from_secs(10);
const SILENCE_TIME: Duration = Duration::from_secs(60);

pub struct Fetcher {
    destinations: Destinations,
    /// The key's network ceiling.
    ceiling: Option<RuleSet>,
    /// By origin.
    clients: Mutex<HashMap<String, Client>>,
}

impl Fetcher {
    pub fn new(destinations: Destinations, ceiling: Option<RuleSet>) -> Self {
        Self { destinations, ceiling, clients: Mutex::default() }
    }

    /// Follows redirects. `authorization` goes only to the origin first asked.
    pub async fn get(
        &self,
        mut url: Url,
        accept: &str,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response> {
        let origin = url.origin();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client(&url).await?.get(url.clone()).header(ACCEPT, accept);
            if let Some(authorization) = authorization.filter(|_| url.origin() == origin) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().await.map_err(|error| broken(&url, error))?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(failed(format!("{} redirects more than {MAX_REDIRECTS} times", origin.ascii_serialization())))
    }

    async fn client(&self, url: &Url) -> Result<Client> {
        let origin = url.origin().ascii_serialization();
        if let Some(client) = self.clients.lock().get(&origin) {
            return Ok(client.clone());
        }
        let addresses = self.addresses(url).await?;
        let builder = Client::builder()
            .user_agent(concat!("stint/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses)
            .connect_timeout(CONNECT_TIME)
            .read_timeout(SILENCE_TIME)
            .tls_built_in_root_certs(url.scheme() == "https");
        let client = builder.build().map_err(|error| broken(url, error))?;
        self.clients.lock().insert(origin, client.clone());
        Ok(client)
    }

    async fn addresses(&self, url: &Url) -> Result<Vec<SocketAddr>> {
        let port = url.port_or_known_default().unwrap_or_default();
        let name = url.domain().and_then(Name::parse);
        let found: Vec<IpAddr> = match (url.host(), &name) {
            (Some(Host::Ipv4(address)), _) => vec![address.into()],
            (Some(Host::Ipv6(address)), _) => vec![address.into()],
            (_, Some(name))
                if self.ceiling.as_ref().is_some_and(|rules| rules.admits_look_up(name).is_err()) =>
            {
                return Err(forbidden(url));
            }
            (_, Some(name)) => {
                let found =
                    tokio::time::timeout(CONNECT_TIME, tokio::net::lookup_host((name.as_str(), port)));
                found.await.into_iter().flatten().flatten().map(|address| address.ip()).collect()
            }
            _ => Vec::new(),
        };
        // An address that the kernel cannot place is left out.
        let found =
            found.into_iter().filter_map(|ip| Some((ip, stint_gateway::is_local(ip).ok()?))).collect();
        Ok(self.permitted(url, name.as_ref(), found)?.into_iter().map(|ip| (ip, port).into()).collect())
    }

    /// Each address comes with whether it is this machine's own.
    fn permitted(&self, url: &Url, name: Option<&Name>, found: Vec<(IpAddr, bool)>) -> Result<Vec<IpAddr>> {
        let port = url.port_or_known_default().unwrap_or_default();
        let is_open = |&(address, is_local): &(IpAddr, bool)| match (
            url.scheme(),
            self.destinations.judge(address, port, is_local),
        ) {
            ("https", Verdict::Public | Verdict::Opened) => true,
            ("http", Verdict::Public | Verdict::Opened) => self.destinations.reachable.opens(address),
            _ => false,
        };
        let mut found: Vec<_> = found.into_iter().filter(is_open).map(|(address, _)| address).collect();
        if found.is_empty() {
            // One answer for every cause, so that a key cannot learn which internal names exist.
            let origin = url.origin().ascii_serialization();
            return Err(Refusal::new(Code::Forbidden, format!("{origin} is not a public https address."))
                .hint(
                    "The operator can open other addresses, and plain http to them, with network-reachable.",
                ));
        }
        let admitted = |address| Destination { name, address: Some(address), port };
        found.retain(|&address| {
            self.ceiling.as_ref().is_none_or(|rules| rules.admits(&admitted(address)).is_ok())
        });
        if found.is_empty() { Err(forbidden(url)) } else { Ok(found) }
    }
}

fn forbidden(url: &Url) -> Refusal {
    let origin = url.origin().ascii_serialization();
    Refusal::new(Code::Forbidden, format!("This key's network policy does not allow {origin}."))
        .hint("Ask the operator to allow it.")
}

/// Names only the origin, because the rest of a URL may be a signature.
fn broken(url: &Url, error: reqwest::Error) -> Refusal {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Refusal::new(
        Code::Unavailable,
        format!("Cannot read from {}: {cause}.", url.origin().ascii_serialization()),
    )
}

pub fn body(response: Response) -> Body {
    let url = response.url().clone();
    response.bytes_stream().map_err(move |error| broken(&url, error)).boxed()
}

#[cfg(test)]
mod tests {
    use stint_wire::network::Rules;

    use super::*;

    fn destinations() -> Destinations {
        Destinations { reachable: "10.1.0.0/16".parse().unwrap(), api: vec!["0.0.0.0:7420".parse().unwrap()] }
    }

    #[test]
    fn the_machines_own_addresses_open_only_when_listed_and_the_api_never() {
        let fetcher = Fetcher::new(destinations(), None);
        for (address, port, if_local) in [
            ("11.0.0.1", 443, false),
            ("2600::1", 443, false),
            ("10.1.0.1", 443, true),
            ("10.1.0.1", 7420, false),
            ("::ffff:10.1.0.1", 7420, false),
        ] {
            let url = format!("https://example.com:{port}").parse().unwrap();
            let passes =
                |is_local| fetcher.permitted(&url, None, vec![(address.parse().unwrap(), is_local)]).is_ok();
            assert_eq!([passes(false), passes(true)], [true, if_local], "{address} {port}");
        }
    }

    #[test]
    fn an_address_must_pass_the_servers_rule_and_the_keys() {
        let [public, denied, opened, private] =
            ["11.0.0.1", "11.0.0.2", "10.1.0.1", "10.2.0.1"].map(|text| text.parse::<IpAddr>().unwrap());
        let rules = Rules { internet: true, allow: vec![], deny: vec![denied.to_string()], connect: vec![] };
        let fetcher = Fetcher::new(destinations(), Some(RuleSet::parse(&rules).unwrap()));
        let kept = |url: &str, found: &[IpAddr]| {
            fetcher.permitted(&url.parse().unwrap(), None, found.iter().map(|&ip| (ip, false)).collect()).ok()
        };
        let all = [public, denied, opened, private];
        assert_eq!(kept("https://example.com", &all), Some(vec![public, opened]));
        assert_eq!(kept("http://example.com", &all), Some(vec![opened]));
        assert_eq!(kept("https://example.com", &[denied, private]), None);
        assert_eq!(kept("ftp://example.com", &all), None);
    }
}
