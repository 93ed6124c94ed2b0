//! The settings of the gateway that is every sandbox's way out.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use stint_wire::network::GatewaySettings;

use super::Settings;

const DNS_PORT: u16 = 53;

impl Settings {
    /// Where the API listens is left for the caller to fill in.
    pub(super) fn gateway(&self) -> Result<GatewaySettings> {
        self.reachable()?;
        let ranges = self.network_reachable.iter().flat_map(|ranges| ranges.split(','));
        let reachable = ranges.map(str::trim).filter(|range| !range.is_empty()).map(str::to_owned).collect();
        let dns = self.network_dns.as_deref().filter(|given| !given.is_empty()).map(resolver).transpose()?;
        let proxy = self.network_proxy.clone().filter(|given| !given.is_empty());
        // The URL is not quoted, because it may hold a password.
        ensure!(
            proxy.as_ref().is_none_or(|url| url.starts_with("http://")),
            "network-proxy must be a URL such as http://proxy.example.com:3128"
        );
        Ok(GatewaySettings { reachable, dns, proxy, api: Vec::new() })
    }
}

fn resolver(given: &str) -> Result<String> {
    let address = given.parse().or_else(|_| given.parse().map(|ip: IpAddr| SocketAddr::new(ip, DNS_PORT)));
    let address = address
        .with_context(|| format!("network-dns must be IP:PORT, such as 192.0.2.1:53, not {given:?}"))?;
    Ok(address.to_string())
}
