//! The settings of a host of a cluster.

use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use stint_cluster::Bucket;
use stint_core::cluster::Pace;
use stint_core::settings::{check_name, within};
use stint_core::time::seconds;
use stint_store::postgres::Address;

use super::Settings;

const DEFAULT_LISTEN: &str = "0.0.0.0:7421";

/// What is given to join a cluster, or to found one.
pub struct Entry {
    pub url: String,
    pub database: Address,
    pub key_file: Option<PathBuf>,
}

pub struct Hosting {
    pub entry: Entry,
    pub bucket: Bucket,
    pub listen: SocketAddr,
    address: Option<String>,
    pub name: String,
    pub pace: Pace,
}

impl Settings {
    pub fn cluster_entry(&self) -> Result<Option<Entry>> {
        let Some(url) = self.database_url.clone() else { return Ok(None) };
        let database = url.parse().context("cannot use database-url")?;
        Ok(Some(Entry { url, database, key_file: self.secret_key_file.clone() }))
    }

    pub fn hosting(&self) -> Result<Option<Hosting>> {
        let Some(entry) = self.cluster_entry()? else {
            ensure!(
                self.object_store_url.is_none(),
                "object-store-url is for a cluster; set database-url too"
            );
            return Ok(None);
        };
        let url = self
            .object_store_url
            .as_deref()
            .context("a cluster needs object-store-url, such as s3://BUCKET")?;
        let listen = self.cluster_listen.as_deref().unwrap_or(DEFAULT_LISTEN);
        let machine = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = self.host_name.clone().unwrap_or_else(machine);
        check_name("host-name", &name)?;
        let has_port =
            |address: &String| address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        ensure!(self.cluster_address.iter().all(has_port), "cluster-address must be HOST:PORT");
        let lost_after = self.host_lost_seconds.map(|time| within("host-lost-seconds", time, 4..=7 * 86_400));
        Ok(Some(Hosting {
            entry,
            bucket: Bucket::new(url, self.object_store_endpoint.as_deref())?,
            listen: (listen.to_socket_addrs().ok().and_then(|mut addresses| addresses.next())).with_context(
                || format!("cluster-listen must be HOST:PORT, such as {DEFAULT_LISTEN}, not {listen:?}"),
            )?,
            address: self.cluster_address.clone(),
            name,
            pace: lost_after
                .transpose()?
                .map_or_else(Pace::default, |time| Pace { lost_after: seconds(time) }),
        }))
    }
}

impl Hosting {
    /// Where other hosts reach a listener that is bound to this address.
    pub fn address(&self, bound: SocketAddr) -> Result<String> {
        if let Some(address) =
            self.address.clone().or((!bound.ip().is_unspecified()).then(|| bound.to_string()))
        {
            return Ok(address);
        }
        // Connecting a datagram socket picks a route, and sends nothing.
        let facing_database = || {
            let socket = UdpSocket::bind((bound.ip(), 0)).ok()?;
            socket.connect(self.entry.database.endpoint()?).ok()?;
            socket.local_addr().ok().filter(|own| !own.ip().is_loopback())
        };
        let own =
            facing_database().context("cannot tell how other hosts reach this one; set cluster-address")?;
        Ok(SocketAddr::new(own.ip(), bound.port()).to_string())
    }
}
