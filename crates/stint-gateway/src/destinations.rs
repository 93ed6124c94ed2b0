//! Where this machine may connect for a key: from a sandbox, or for a build.

use std::net::{IpAddr, SocketAddr};

use stint_core::address::{Reachable, is_public};

#[derive(Clone, Default)]
pub struct Destinations {
    pub reachable: Reachable,
    /// Where Stint's API listens.
    pub api: Vec<SocketAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Public,
    /// Not on the internet at large, but within the operator's ranges.
    Opened,
    Api,
    Closed,
}

impl Destinations {
    /// `is_local` says that the address is one of this machine's own.
    pub fn judge(&self, address: IpAddr, port: u16, is_local: bool) -> Verdict {
        let address = address.to_canonical();
        if self.api.iter().any(|api| api.port() == port && (is_local || api.ip().to_canonical() == address)) {
            Verdict::Api
        } else if !is_local && is_public(address) {
            Verdict::Public
        } else if !address.is_unspecified() && self.reachable.opens(address) {
            Verdict::Opened
        } else {
            Verdict::Closed
        }
    }
}
