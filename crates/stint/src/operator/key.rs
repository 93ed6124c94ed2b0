//! `stint key`.

use anyhow::Result;
use serde::Serialize;
use stint_control::{KeySummary, NewKey};
use stint_core::Micros;

use super::data_dir::DataDir;
use super::settings::Location;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Key {
    #[command(flatten)]
    location: Location,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it. Only its digest is kept, so it cannot be shown again
    Create {
        name: String,
        /// The account that it belongs to, which is made if need be
        #[arg(long, default_value = "default", value_name = "NAME")]
        account: String,
        /// The most that it may spend in any 24 hours, in dollars
        #[arg(long, value_name = "USD")]
        daily_limit: Option<Micros>,
        /// It reads the account's records, and changes nothing
        #[arg(long)]
        read_only: bool,
        /// It also reads the records of the account's other keys
        #[arg(long)]
        account_wide: bool,
    },
    /// List keys, oldest first
    Ls(Format),
    /// Make a key stop working, and stop its sandboxes
    Revoke {
        /// Its name or id
        name: String,
        /// Delete its sandboxes, disks included
        #[arg(long)]
        delete_sandboxes: bool,
    },
}

impl Key {
    pub async fn run(self) -> Result<()> {
        let settings = self.location.settings()?;
        let existing = || DataDir::existing(settings.data_dir())?.operator();
        match self.action {
            Action::Create { name, account, daily_limit, read_only, account_wide } => {
                let new = NewKey { name, account, daily_limit, read_only, account_wide, policy: None };
                let (_, secret) = DataDir::create(settings.data_dir())?.operator()?.create_key(new).await?;
                output::line(&secret)?;
            }
            Action::Ls(format) => {
                let keys: Vec<_> = existing()?.keys().await?.into_iter().map(Listed::from).collect();
                let header = ["NAME", "ACCOUNT", "ACCESS", "RUNNING", "SPENT 24H", "DAILY LIMIT", "CREATED"];
                format.table(&keys, header, keys.iter().map(Listed::row))?;
            }
            Action::Revoke { name, delete_sandboxes } => {
                let key = existing()?.revoke_key(&name, delete_sandboxes).await?;
                let fate = if delete_sandboxes { "deletes" } else { "stops" };
                output::note(&format!("revoked {:?}; the server {fate} its sandboxes", key.name));
            }
        }
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    id: String,
    name: String,
    account: String,
    read_only: bool,
    account_wide: bool,
    running: u32,
    daily_spent_micros: Micros,
    daily_limit_micros: Option<Micros>,
    created_at: String,
    revoked_at: Option<String>,
}

impl From<KeySummary> for Listed {
    fn from(KeySummary { key, account, daily, fleet }: KeySummary) -> Self {
        Self {
            id: key.id.to_string(),
            name: key.name,
            account: account.name,
            read_only: key.read_only,
            account_wide: key.account_wide,
            running: fleet.active,
            daily_spent_micros: daily.spent,
            daily_limit_micros: daily.limit,
            created_at: key.created_at.to_string(),
            revoked_at: key.revoked.map(|revoked| revoked.at.to_string()),
        }
    }
}

impl Listed {
    fn row(&self) -> [String; 7] {
        let access = match self {
            Self { revoked_at: Some(_), .. } => "revoked",
            Self { read_only: true, .. } => "read-only",
            Self { account_wide: true, .. } => "account-wide",
            _ => "own",
        };
        [
            self.name.clone(),
            self.account.clone(),
            access.to_owned(),
            self.running.to_string(),
            self.daily_spent_micros.to_string(),
            self.daily_limit_micros.map_or("none".to_owned(), |limit| limit.to_string()),
            self.created_at.clone(),
        ]
    }
}
