//! What a server sets up to be a host of a cluster.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use stint_api::{Port, Tls};
use stint_cluster::{Identity, PeerClient};
use stint_control::cluster::{Cluster, Company, Depot};
use stint_control::{Store, Vault};

use super::data_dir::DataDir;
use super::enrolment::{Enrolment, enrol, shared_store};
use super::settings::cluster::Hosting;

/// The state that a server works on, and the company that it keeps.
pub struct Footing {
    pub store: Store,
    pub vault: Vault,
    pub company: Company,
    /// Where other hosts will call, and how to call them.
    pub peers: Option<(Port, PeerClient)>,
}

impl Footing {
    pub async fn find(data: &DataDir, hosting: Option<Hosting>) -> Result<Self> {
        let Some(hosting) = hosting else {
            let shown = data.path.display();
            anyhow::ensure!(
                Enrolment::settled(data)?.is_none(),
                "{shown} belongs to a cluster; set database-url"
            );
            let (store, vault) = (data.local_store()?, Vault::open(&data.path)?);
            return Ok(Self { store, vault, company: Company::Alone, peers: None });
        };
        let store = shared_store(hosting.entry.database.clone());
        let is_new = Enrolment::read(data)?.is_none();
        if is_new {
            hosting.bucket.check().await.context("cannot write to the object store")?;
        }
        let (Enrolment { cluster, host: id, .. }, vault) = enrol(data, &hosting.entry, &store).await?;
        let has_company = store.read(|tx| Ok(tx.members()?)).await?.iter().any(|member| member.id != id);
        match hosting.bucket.is_marked(cluster).await {
            Ok(true) => {}
            // What it uploaded would count as safe, and no other host could fetch it.
            Ok(false) if has_company => bail!(
                "object-store-url is not the bucket and prefix of this cluster's other hosts; give it as they do"
            ),
            Ok(false) => hosting.bucket.mark(cluster).await.context("cannot write to the object store")?,
            // A host that has worked before must be able to start during an outage of the object store.
            Err(error) if !is_new => tracing::warn!(%error, "cannot read the object store"),
            Err(error) => return Err(error).context("cannot read the object store"),
        }
        let identity = Identity::derive(&vault)?;
        let port = Port::claim(hosting.listen, Some(Tls::from(identity.server.clone())));
        let (port, client) = (port.context("cannot use cluster-listen")?, PeerClient::new(&identity));
        let cluster = Cluster {
            id,
            address: hosting.address(port.address())?,
            name: hosting.name,
            pace: hosting.pace,
            local: data.local_store()?,
            peers: Arc::new(client.clone()),
            depot: Arc::new(hosting.bucket),
        };
        Ok(Self { store, vault, company: Company::Member(cluster), peers: Some((port, client)) })
    }
}
