//! A data directory's place in a cluster: recording it, and sharing the cluster's secrets with it.

use std::fs;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use stint_control::{Store, Vault};
use stint_core::cluster::{Charter, HostId};
use stint_store::postgres::{Address, Postgres};
use uuid::Uuid;

use super::data_dir::{DataDir, HOST_LOCK};
use super::settings::cluster::Entry;

const FILE: &str = "cluster.json";
const VERSION: u32 = 1;
/// What the authority is sealed for.
const AUTHORITY: &str = "the gateways' authority";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enrolment {
    version: u32,
    pub cluster: Uuid,
    pub host: HostId,
    /// As last served with, so that commands on the host need no settings.
    database_url: String,
    /// `stint migrate` may not have committed, so the directory's own database still counts.
    #[serde(default)]
    pub is_tentative: bool,
}

pub fn shared_store(database: Address) -> Store {
    Store::on(Arc::new(Postgres::new(database)))
}

impl Enrolment {
    pub fn new(cluster: Uuid, entry: &Entry) -> Self {
        let (host, database_url) = (Uuid::new_v4().into(), entry.url.clone());
        Self { version: VERSION, cluster, host, database_url, is_tentative: false }
    }

    pub fn read(data: &DataDir) -> Result<Option<Self>> {
        let path = data.path.join(FILE);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        // The parser's message could quote the password.
        let enrolment = serde_json::from_slice(&text).ok().filter(|it: &Self| it.version == VERSION);
        enrolment.map(Some).with_context(|| format!("{} is damaged, or from a newer Stint", path.display()))
    }

    /// Refuses a directory that is halfway into a cluster.
    pub fn settled(data: &DataDir) -> Result<Option<Self>> {
        let enrolment = Self::read(data)?;
        ensure!(
            enrolment.as_ref().is_none_or(|it| !it.is_tentative),
            "`stint migrate` did not finish for {}; run it again",
            data.path.display()
        );
        Ok(enrolment)
    }

    pub fn write(&self, data: &DataDir) -> Result<()> {
        let bytes = serde_json::to_vec(self)?;
        let path = data.path.join(FILE);
        stint_image::replace(&path, |file| io::Write::write_all(file, &bytes))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn remove(data: &DataDir) -> Result<()> {
        data.remove(FILE)
    }

    pub fn store(&self) -> Result<Store> {
        Ok(shared_store(
            self.database_url
                .parse()
                .with_context(|| format!("cannot use the database that {FILE} names"))?,
        ))
    }
}

/// What a cluster that begins with this directory agrees on.
pub fn draft_charter(data: &DataDir, vault: &Vault, id: Uuid) -> Result<Charter> {
    let authority =
        stint_host::export_authority(&data.path).context("cannot read the gateway's authority")?;
    Ok(Charter {
        id,
        architecture: std::env::consts::ARCH.to_owned(),
        sealed_authority: vault.seal(AUTHORITY, &authority)?,
    })
}

pub fn open_vault(data: &DataDir, entry: &Entry) -> Result<Vault> {
    if let Some(file) = &entry.key_file {
        ensure!(
            Vault::install(&data.path, file)?,
            "secret-key-file is another key than the secret.key in {}; they must be the same",
            data.path.display()
        );
    }
    Ok(Vault::open(&data.path)?)
}

/// Makes the directory one of the cluster's hosts, or founds the cluster. The caller holds the server's lock.
pub async fn enrol(data: &DataDir, entry: &Entry, store: &Store) -> Result<(Enrolment, Vault)> {
    let (known, shown) = (Enrolment::settled(data)?, data.path.display());
    if known.is_none() && !data.local_store()?.read(|tx| Ok(tx.accounts()?)).await?.is_empty() {
        bail!(
            "{shown} holds a single machine's keys; move them with `stint migrate`, or name an empty --data-dir"
        );
    }
    store.check().await?;
    let charter = store.read(|tx| Ok(tx.charter()?)).await?;
    let is_foreign =
        known.as_ref().is_some_and(|known| charter.as_ref().map(|it| it.id) != Some(known.cluster));
    ensure!(!is_foreign, "{shown} belongs to another cluster than this database's; check database-url");
    ensure!(
        charter.is_none() || entry.key_file.is_some() || Vault::exists(&data.path),
        "a host that joins needs the cluster's key; copy secret.key from another host, and name it with secret-key-file"
    );
    let (had_key, vault) = (Vault::exists(&data.path), open_vault(data, entry)?);
    let charter = match charter {
        Some(charter) => charter,
        None => {
            let draft = draft_charter(data, &vault, Uuid::new_v4())?;
            // Another host may be founding it too.
            let found = move |tx: &stint_store::Tx<'_>| match tx.charter()? {
                Some(charter) => Ok(charter),
                None => Ok(tx.save_charter(&draft).map(|()| draft)?),
            };
            store.write(found).await?
        }
    };
    let own = std::env::consts::ARCH;
    ensure!(
        charter.architecture == own,
        "the cluster's hosts are {}, and this one is {own}",
        charter.architecture
    );
    let Ok(authority) = vault.unseal(AUTHORITY, &charter.sealed_authority) else {
        if !had_key {
            data.remove("secret.key")?;
        }
        bail!("this host's key is not the cluster's; use the secret.key of another host");
    };
    if stint_host::export_authority(&data.path)? != authority {
        let is_idle = data.lock(HOST_LOCK, Duration::ZERO)?.is_some();
        ensure!(
            is_idle,
            "a host process from before the cluster is running; end it with `{}`",
            data.down_command()
        );
        stint_host::import_authority(&data.path, &authority)
            .context("cannot store the gateway's authority")?;
    }
    let enrolment = match known.clone() {
        Some(known) => Enrolment { database_url: entry.url.clone(), ..known },
        None => Enrolment::new(charter.id, entry),
    };
    if known.as_ref() != Some(&enrolment) {
        enrolment.write(data)?;
    }
    Ok((enrolment, vault))
}
