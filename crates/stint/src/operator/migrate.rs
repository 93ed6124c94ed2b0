//! `stint migrate`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use stint_core::cluster::{Charter, HostId, Placement};
use stint_core::sandbox::Sandbox;
use stint_core::stored::{Content, Stored};
use stint_core::{Code, Refusal, Timestamp};
use stint_store::sqlite::Database;
use stint_store::{Tx, copy_rows};
use uuid::Uuid;

use super::data_dir::DataDir;
use super::enrolment::{Enrolment, draft_charter, open_vault, shared_store};
use super::settings::Location;
use crate::output;

#[derive(clap::Args)]
pub struct Migrate {
    #[command(flatten)]
    location: Location,
    /// An empty PostgreSQL database, as postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, env = "STINT_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
}

impl Migrate {
    pub async fn run(self) -> Result<()> {
        let settings = self.location.settings()?.with_database(self.database_url);
        let entry = settings.cluster_entry()?.context("name the cluster's database with --database-url")?;
        let data = DataDir::existing(settings.data_dir())?;
        let _lock = data.become_server().context("end the server first; its sandboxes run on meanwhile")?;
        let earlier = Enrolment::read(&data)?;
        ensure!(
            earlier.as_ref().is_none_or(|it| it.is_tentative),
            "{} is in a cluster already",
            data.path.display()
        );

        let shared = shared_store(entry.database.clone());
        shared.check().await?;
        let founded = shared.read(|tx| Ok(tx.charter()?)).await?.map(|charter| charter.id);
        let (mut enrolment, rows) = match earlier.filter(|it| Some(it.cluster) == founded) {
            // An earlier attempt got as far as its commit.
            Some(enrolment) => (enrolment, None),
            None => {
                let mut enrolment = Enrolment::new(Uuid::new_v4(), &entry);
                enrolment.is_tentative = true;
                let charter = draft_charter(&data, &open_vault(&data, &entry)?, enrolment.cluster)?;
                data.local_store()?;
                enrolment.write(&data)?;
                let (path, host) = (data.database(), enrolment.host);
                match shared.write(move |tx| copy(path, tx, &charter, host)).await {
                    Ok(rows) => (enrolment, Some(rows)),
                    Err(refusal) if refusal.code == Code::DatabaseUnavailable => {
                        return Err(anyhow!("the database went away; run this again"));
                    }
                    Err(refusal) => return Enrolment::remove(&data).and(Err(refusal.into())),
                }
            }
        };
        enrolment.is_tentative = false;
        enrolment.write(&data)?;
        output::note(&format!(
            "{}. Serve this directory with database-url and object-store-url, and give other hosts a copy of {}",
            rows.map_or("the database had been copied".to_owned(), |rows| format!("copied {rows} rows")),
            data.path.join("secret.key").display()
        ));
        Ok(())
    }
}

/// One transaction on each side, so the cluster gets all of one instant, or nothing.
fn copy(path: PathBuf, to: &Tx<'_>, charter: &Charter, host: HostId) -> Result<u64, Refusal> {
    if to.charter()?.is_some() || !to.accounts()?.is_empty() {
        return Err(Refusal::new(Code::Conflict, "That database is in use.")
            .hint("Migrate into an empty one, before any other host joins it."));
    }
    let rows = Database::inspect(&path, |from| copy_rows(from, to))?;
    to.save_charter(charter)?;
    let processor = Some(stint_host::PROCESSOR.clone());
    let placement = || Placement { home: Some(host), processor: processor.clone(), ..Placement::default() };
    for sandbox in to.sandboxes_at(None)? {
        to.save_sandbox(Some(&sandbox), &Sandbox { placement: placement(), ..sandbox.clone() })?;
    }
    for stored in to.stored_at(None)? {
        let mut placed = Stored { placement: placement(), ..stored.clone() };
        if let Content::Snapshot(snapshot) = &mut placed.content {
            snapshot.source.placement = placement();
        }
        to.save_stored(Some(&stored), &placed, Timestamp::default())?;
    }
    let imbalances = to.imbalances()?;
    match imbalances.first() {
        Some(first) => Err(Refusal::new(Code::Conflict, format!("The ledger does not balance: {first}."))),
        None => Ok(rows),
    }
}
