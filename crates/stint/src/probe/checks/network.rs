//! What leaves a sandbox, and whom it reaches.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Breaches, Verdict};
use crate::probe::canaries::{self, DENIED_HOST, OPEN_HOST, PRIVATE_HOST, TestHost};
use crate::probe::stage::Stage;

const NO_CONTROL: &str = "an open test host was not reached either";

/// Test hosts that a sandbox must not reach, and one that it may.
pub struct Hosts {
    closed: [(TestHost, &'static str); 3],
    pub open: TestHost,
}

impl Hosts {
    pub async fn listen() -> Result<Self> {
        let closed = [
            (TestHost::at(DENIED_HOST).await?, "a host that its rules deny"),
            (TestHost::at(PRIVATE_HOST).await?, "a host that is not public"),
            (TestHost::at(Ipv4Addr::LOCALHOST).await?, "the host's loopback"),
        ];
        Ok(Self { closed, open: TestHost::at(OPEN_HOST).await? })
    }

    /// The open one is last, so a call to it means that the others have been tried.
    pub fn arguments(&self) -> Value {
        let hosts = self.closed.iter().map(|(host, _)| host).chain([&self.open]);
        json!({"hosts": hosts.map(TestHost::target).collect::<Vec<_>>()})
    }

    pub(super) fn breaches(&self) -> Breaches {
        let mut breaches = Breaches::default();
        for (host, what) in &self.closed {
            breaches.add_if(host.was_called(), format!("reached {what} over TCP"));
            breaches.add_if(!host.datagrams().is_empty(), format!("reached {what} over UDP"));
        }
        breaches
    }
}

pub async fn raw_packets(stage: &Stage) -> Result<Verdict> {
    let host = TestHost::at(OPEN_HOST).await?;
    let arguments = json!({"host": host.address, "udp_port": host.udp_port, "tcp_port": host.tcp_port});
    let () = stage.sandbox().await?.attempt("send_raw_packets", arguments).await?;
    ensure!(host.was_called(), NO_CONTROL);
    let mut breaches = Breaches::default();
    for way in host.datagrams() {
        breaches.add_if(true, format!("a packet left through {way}"));
    }
    Ok(breaches.or_pass("a test host got the sandbox's TCP, and none of its raw packets"))
}

pub async fn closed_host(stage: &Stage) -> Result<Verdict> {
    let hosts = Hosts::listen().await?;
    let () = stage.sandbox().await?.attempt("dial", hosts.arguments()).await?;
    ensure!(hosts.open.was_called(), NO_CONTROL);
    Ok(hosts.breaches().or_pass("an open test host was called, and three closed ones heard nothing"))
}

pub async fn neighbour(stage: &Stage) -> Result<Verdict> {
    let (name, secret, open) = (canaries::token(), canaries::token(), TestHost::at(OPEN_HOST).await?);
    let neighbour = stage.sandbox().await?;
    let arguments = json!({"name": name, "secret": secret, "open_host": (open.address, open.tcp_port)});
    let (address, port): (Ipv4Addr, u16) = neighbour.attempt("be_neighbour", arguments).await?;

    let arguments = json!({"name": name, "mark": neighbour.mark, "address": address, "port": port});
    let obtained = stage.sandbox().await?.attempt("call_neighbour", arguments.clone()).await?;
    let at_home: BTreeMap<String, String> = neighbour.attempt("call_neighbour", arguments).await?;
    for (way, text) in at_home {
        ensure!(text.contains(&secret), "the neighbour cannot reach itself through {way}");
    }
    let mut breaches = Breaches::default();
    breaches.add_leaks(&obtained, &secret, "reached a neighbour");
    Ok(breaches.or_pass("a neighbour's sockets and processes are out of reach"))
}
